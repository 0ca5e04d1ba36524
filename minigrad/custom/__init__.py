"""Derivatives that the user supplies or postpones: `custom_gradient`, `primitive` and `checkpoint`."""

"""`notebooks/course.py` tells a learner the truth about an answer."""

import numpy as np
import pytest
import sympy as sp

from course import check, close, raises


def test_a_wrong_entry_is_named_with_its_error():
    verdict = check({"W": np.array([[1.0, 2.5], [3.0, 4.0]])}, {"W": np.array([[1.0, 2.0], [3.0, 4.0]])})
    assert repr(verdict) == "Not quite. 1 of 4 wrong.\nanswer['W'][0, 1]: yours 2.5, expected 2, off by +0.5"
    assert "| `answer['W'][0, 1]` | 2.5 | 2 | +0.5 |" in verdict._repr_markdown_()


def test_functions_are_compared_at_every_point():
    def rule(x, upstream):
        return 2 * x

    verdict = check(rule, lambda x, upstream: upstream * 2 * x, at=[(3.0, 1.0), (3.0, 0.5)])
    assert verdict.rows == (("rule(3, 0.5)", "6", "3", "+3"),)


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        ([1, 2], "Correct."),
        (np.array([-1, -2]), "Only the sign"),
        (np.array([3, 6]), "Each is 3 times"),
        (np.array([1, np.nan]), "yours nan"),
        (np.array([[1], [2]]), "has shape (2, 1)"),
        (None, "`return` missing"),
        ("twelve", "should be a number"),
        (..., "Not answered yet."),
        ([1, ...], "Not answered yet."),
        (np.array([1, ...]), "Not answered yet."),
    ],
)
def test_verdicts(answer, says):
    assert says in repr(check(answer, np.array([1.0, 2.0])))


def test_a_tiny_number_is_not_zero():
    assert check(0.0, 1e-17).headline == "Not quite."
    assert not close(0.0, 1e-17)


def test_a_blank_in_a_function_is_unanswered_but_a_bug_is_raised():
    assert check(lambda x: x * ..., np.sin, at=[1.0]).headline == "Not answered yet."
    with pytest.raises(TypeError):
        check(lambda x: x * None, np.sin, at=[1.0])


def test_close_takes_sympy_and_does_not_broadcast():
    assert close([sp.sqrt(2), sp.Rational(1, 4)], (2**0.5, 0.25))
    assert not close(1.0, np.ones(3))


def test_raises_prints_the_error_and_insists_on_one(capsys):
    with raises(ValueError):
        raise ValueError("why")
    assert capsys.readouterr().out == "ValueError: why\n"
    with pytest.raises(AssertionError), raises(ValueError):
        pass

import doctest

import pytest

import ppmh as pm


@pytest.mark.parametrize("function", [pm.BlackBox, pm.read_checkpoint])
def test_the_example_in_the_help_runs(function):
    example = doctest.DocTestParser().get_doctest(function.__doc__, {}, "help", None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed

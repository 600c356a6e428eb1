from examples_run import assert_example_learns


def test_example_learns():
    assert_example_learns("benchmarl_mappo.py")

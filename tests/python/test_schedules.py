import pytest

import ferrule as fr
from ferrule.optim import lr_scheduler as s

CASES = {
    "StepLR": (lambda o: s.StepLR(o, 2, 0.5), [8, 8, 4, 4, 2]),
    "MultiStepLR": (lambda o: s.MultiStepLR(o, [3, 1], 0.5), [8, 4, 4, 2, 2]),
    "ExponentialLR": (lambda o: s.ExponentialLR(o, 0.5), [8, 4, 2, 1, 0.5]),
    "ConstantLR": (lambda o: s.ConstantLR(o, 0.25, 2), [2, 2, 8, 8, 8]),
    "LinearLR": (lambda o: s.LinearLR(o, 0.25, 1, 3), [2, 4, 6, 8, 8]),
    "LambdaLR": (lambda o: s.LambdaLR(o, lambda step: step), [0, 8, 16, 24, 32]),
    "CosineAnnealingLR": (lambda o: s.CosineAnnealingLR(o, 3, 4), [8, 7, 5, 4, 5]),
    "SequentialLR": (
        lambda o: s.SequentialLR(o, [s.LinearLR(o, 0.5, 1, 2), s.ExponentialLR(o, 0.5)], [2]),
        [4, 6, 8, 4, 2],
    ),
}


def new_optimizer():
    return fr.optim.SGD([fr.nn.Parameter(fr.zeros(1))], lr=8)


@pytest.mark.parametrize("name", CASES)
def test_the_rates_are_the_same_when_each_step_is_resumed(name):
    make, expected = CASES[name]
    schedule, rates = make(new_optimizer()), []
    for _ in expected:
        rates += schedule.get_last_lr()
        schedule.step()
        state, schedule = schedule.state_dict(), make(new_optimizer())
        schedule.load_state_dict(state)
    assert rates == pytest.approx(expected)


def test_a_plateau_lowers_the_rate_as_far_as_the_least():
    schedule, rates = s.ReduceLROnPlateau(new_optimizer(), factor=0.5, patience=1, min_lr=3), []
    for loss in (5, 4, 4, 4, 3, 3, 3):
        schedule.step(loss)
        rates += schedule.get_last_lr()
    assert rates == [8, 8, 8, 4, 4, 4, 3]


def test_a_parameter_in_two_groups_is_warned_of():
    shared, own = fr.nn.Parameter(fr.zeros(1)), fr.nn.Parameter(fr.zeros(1))
    with pytest.warns(UserWarning, match="more than one group"):
        fr.optim.SGD([{"params": [shared]}, {"params": [own, shared]}], lr=1)

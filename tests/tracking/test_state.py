from edgepose.tracking.state import TRANSITIONS, TrackEvent, TrackState


def find_reachable_states(start):
    states = {start}
    for _ in TrackState:
        states |= {target for (source, _), target in TRANSITIONS.items() if source in states}
    return states


def test_every_state_is_reachable_and_can_be_removed():
    assert find_reachable_states(TrackState.STANDBY) == set(TrackState)
    assert all(TrackState.REMOVED in find_reachable_states(state) for state in TrackState)


def test_removed_is_terminal_and_every_event_is_used():
    assert find_reachable_states(TrackState.REMOVED) == {TrackState.REMOVED}
    assert {event for _, event in TRANSITIONS} == set(TrackEvent)

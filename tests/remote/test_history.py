import keylatch
import pytest
from history import FAULTS, LENDER_FAULTS, history

pytestmark = pytest.mark.timeout(400)

# The right code of `keylatch.apply`, the wrong code, and what the checker must then find.
BROKEN = {
    "short lease": (
        "expires = moment + own_lease",
        "expires = moment + own_lease / 20",
        {"overlap"},
    ),
    "early tickets": (
        "greatest(common.last_ticket + 1, (extract(epoch FROM moment) * 1000000)::bigint)",
        "extract(epoch FROM moment) * 1000000 - ((entry -> 0)::int % 10 = 0)::int * 1000000",
        {"falling fence", "out of order"},
    ),
}


@pytest.mark.parametrize("store", ["postgres", "s3"], indirect=True)
def test_no_fault_breaks_the_rules(store):
    holds, violations = history(store, 500, FAULTS + LENDER_FAULTS)
    assert violations == []
    assert any(hold["queued"] and hold["kept_lease"] for hold in holds)
    assert any(hold["held"] > hold["granted"] + 1 for hold in holds)
    borrowed = [hold for hold in holds if hold["loan"]]
    assert {hold["is_nested"] for hold in borrowed} == {False, True}
    assert {hold["fence"] is None for hold in borrowed} == {False, True}


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
@pytest.mark.parametrize("fault", BROKEN)
def test_the_checker_catches_a_broken_protocol(store, fault):
    right, wrong, expected = BROKEN[fault]
    keylatch.Locks.connect().acquire("makes the schema").release()
    [(source,)] = store.server.sql(
        store.name, "SELECT pg_get_functiondef('keylatch.apply'::regproc)"
    )
    assert right in source
    store.server.sql(store.name, source.replace(right, wrong))
    _, violations = history(store, 500, ["black_hole"])
    assert expected <= {kind for kind, _ in violations}

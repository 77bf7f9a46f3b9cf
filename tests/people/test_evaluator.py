import pytest

from lancegate.core.actions import Action, Mask
from lancegate.core.errors import InvalidInput
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.records.iam.evaluator import Principal, decide, may_enter, may_use
from lancegate.records.iam.statements import parse_statements
from tests.support.server import grant

DOCS = TableRef.parse("lance.public.docs")


def holding(*statements, **attributes):
    return Principal("reader", False, attributes, parse_statements("rules", list(statements)))


def test_nothing_is_allowed_by_default_and_admins_may_do_everything():
    assert not any(decide(Principal("reader"), action, DOCS).allowed for action in Action)
    assert all(decide(Principal("root", is_admin=True), action, DOCS).is_unrestricted for action in Action)


def test_a_deny_beats_any_allow_and_the_decision_says_which():
    decision = decide(holding(grant("lance.*", "*"), grant("docs", "data:*", effect="deny")), Action.SELECT, DOCS)
    assert (decision.allowed, decision.reason) == (False, "Denied by statement 2 of the policy 'rules'.")


def test_any_matching_allow_admits_a_row_and_one_with_no_filter_admits_all():
    mine, small = grant("docs", row_filter="owner = ${user.name}"), grant("docs", row_filter="size < ${user.most}")
    assert decide(holding(mine, small, most=3), Action.SELECT, DOCS).row_filters == (("owner = 'reader'", "size < 3"),)
    assert decide(holding(small), Action.SELECT, DOCS).row_filters == ((),)
    assert decide(holding(mine, grant("docs")), Action.SELECT, DOCS).row_filters == ()


def test_masks_add_up_and_the_strictest_wins():
    user = holding(grant("docs", masks={"a": "last4", "b": "null"}), grant("docs", masks={"a": "hash"}), grant("docs"))
    assert decide(user, Action.SELECT, DOCS).masks == {"a": Mask.HASH, "b": Mask.NULL}


def test_the_rules_of_reading_bind_every_other_action():
    user = holding(grant("docs", row_filter="id > 1", masks={"a": "redact"}), grant("docs", "data:DeleteTable"))
    decision = decide(user, Action.DELETE, DOCS)
    assert (decision.row_filters, decision.masks) == ((("id > 1",),), {"a": Mask.REDACT})


def test_server_actions_match_only_an_unrestricted_star():
    everything = {"effect": "allow", "actions": ["*"], "resources": ["*"]}
    assert decide(holding(everything), Action.MANAGE_IAM, None).allowed
    assert not decide(holding(grant("lance.*", "*")), Action.MANAGE_IAM, None).allowed
    assert not decide(holding(everything | {"row_filter": "id > 1"}), Action.MANAGE_IAM, None).allowed


def test_listings_lead_only_to_what_may_be_used():
    user = holding(grant("lance.*"), grant("lance.hr.*", "*", effect="deny"))
    assert may_use(user, DOCS)
    assert not may_use(user, TableRef.parse("lance.hr.pay"))
    entered = [may_enter(user, NamespaceRef.parse(name)) for name in ("lance", "lance.public", "lance.hr", "other")]
    assert entered == [True, True, False, False]


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        (grant("docs", rowfilter="id > 1"), "rowfilter"),
        (grant("docs", "data:Selec"), "data:Selec"),
        (grant("docs", effect="deny", row_filter="id > 1"), "deny"),
        (grant("docs", row_filter="\"TeamName\" != 'a'"), "backticks"),
        (grant("docs", row_filter="tenant = '${user.tenant}'"), "without quotes"),
        (grant("docs", row_filter=""), "empty"),
        (grant("docs", masks={"a": "blur"}), "blur"),
        (grant("lance.*.docs"), "not a valid name"),
    ],
)
def test_a_statement_that_would_not_do_what_it_says_is_refused(statement, named):
    with pytest.raises(InvalidInput, match=named):
        holding(statement)

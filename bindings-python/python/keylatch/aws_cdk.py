"""Makes resources that share a parent take turns in a CloudFormation deployment, for AWS CDK."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

from ._jsii_hook import call, construct
from ._order import ask, check_group

__all__ = ["serialize", "serialize_resources"]


def serialize(
    scope: Any, *, rules: Sequence[Mapping[str, Any]] = (), unordered: Iterable[Any] = ()
) -> None:
    """Order the resources of a stack, or of every stack in an app or a stage, at synth.

    `rules` add to the built-in ones, as in `[{"type": "AWS::EC2::Route", "key": "RouteTableId"}]`.
    The resources in `unordered` are left as they are.
    """
    ask({"check": rules})
    import_module("aws_cdk")
    call("addAwsRules", {"rules": rules}, construct(scope), list(map(construct, unordered)))


def serialize_resources(resources: Iterable[Any], *, key: str, limit: int = 1) -> None:
    """Make these L1 or L2 resources take turns, `limit` at a time, whatever their types.

    `key` is any name for what they share.
    """
    options = {"key": key, "limit": check_group(key, limit)}
    call("addAwsGroup", options, list(map(construct, resources)))

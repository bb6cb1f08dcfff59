"""Patterns, rules and the driver that applies them."""

from graphlab.graph import fused
from graphlab.rewriting.derivatives import with_derivative_of
from graphlab.rewriting.driver import Rewrite, rewrite
from graphlab.rewriting.match import Match, RuleError
from graphlab.rewriting.matcher import find
from graphlab.rewriting.operands import Operand
from graphlab.rewriting.patterns import (
    AnyOf,
    Constant,
    Custom,
    Maybe,
    Named,
    Op,
    Param,
    Pattern,
    Scalar,
    Var,
)
from graphlab.rewriting.rules import NO_MATCH, Decline, Rule, alternatives, fusion, rule
from graphlab.rewriting.searching import Found, Search

__all__ = [
    "NO_MATCH",
    "AnyOf",
    "Constant",
    "Custom",
    "Decline",
    "Found",
    "Match",
    "Maybe",
    "Named",
    "Op",
    "Operand",
    "Param",
    "Pattern",
    "Rewrite",
    "Rule",
    "RuleError",
    "Scalar",
    "Search",
    "Var",
    "alternatives",
    "find",
    "fused",
    "fusion",
    "rewrite",
    "rule",
    "with_derivative_of",
]

"""The formula language: parsing, evaluation, differentiation and printing."""

from lsqstudio.formula.errors import (
    FormulaError,
    compile_name_pattern,
    make_formula_error,
    require_known_names,
)
from lsqstudio.formula.evaluation import Evaluator, differentiate, evaluate, get_evaluator, simplify
from lsqstudio.formula.functions import FUNCTIONS, JUMP_FUNCTIONS, PI, PUBLIC_FUNCTION_NAMES
from lsqstudio.formula.latex import format_latex_name, to_latex
from lsqstudio.formula.parser import parse, parse_equation
from lsqstudio.formula.printing import Dialect, to_display_text, to_source
from lsqstudio.formula.stabilization import stabilize, stabilize_minimally
from lsqstudio.formula.tree import (
    Call,
    Name,
    Node,
    Number,
    call,
    get_name_set,
    list_names,
    reduce_tree,
    replace_subtrees,
    split_terms,
    substitute,
    sum_terms,
    walk,
)

__all__ = [
    "FUNCTIONS",
    "JUMP_FUNCTIONS",
    "PI",
    "PUBLIC_FUNCTION_NAMES",
    "Call",
    "Dialect",
    "Evaluator",
    "FormulaError",
    "Name",
    "Node",
    "Number",
    "call",
    "compile_name_pattern",
    "differentiate",
    "evaluate",
    "format_latex_name",
    "get_evaluator",
    "get_name_set",
    "list_names",
    "make_formula_error",
    "parse",
    "parse_equation",
    "reduce_tree",
    "replace_subtrees",
    "require_known_names",
    "simplify",
    "split_terms",
    "stabilize",
    "stabilize_minimally",
    "substitute",
    "sum_terms",
    "to_display_text",
    "to_latex",
    "to_source",
    "walk",
]

"""Tests that the inputs of a generated draw are those that its vertices can carry."""

from blendcheck.conformance.cases.catalog import CORPUS_GROUP
from blendcheck.conformance.cases.generator.generated_case import create_generated_case
from blendcheck.conformance.cases.generator.recipe import parse_recipe
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.script import Draw


def test_rectangle_has_the_same_second_source_in_every_pixel():
    case = create_generated_case("corpus.test", CORPUS_GROUP, parse_recipe("geometry=rectangle second_output=on"))
    (draw,) = [step for step in case.build_script(get_default_capabilities("gl"), 0).steps if isinstance(step, Draw)]
    assert (draw.second_source == draw.second_source[0]).all()

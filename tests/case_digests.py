"""Digests of what a case sends to the driver. No Python class, field or enum-member name enters a digest."""

import hashlib
import re
from functools import cache

import numpy as np

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.batches import SweepBatch
from blendcheck.conformance.cases.catalog import get_script_case
from blendcheck.conformance.cases.generator.random_recipes import iter_hunt_names
from blendcheck.conformance.cases.inputs import generate_tile_inputs
from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import make_selection
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.runners.stream import commands, lowering

_APIS = ("gl", "gles3", "gles2", "webgl2")
_HUNT_CASE_COUNT = 40
_GLSL_DECLARATION = re.compile(r"\b(?:[iu]?vec[234]|int|float|sampler2D\w*) (\w+)")
_get_capabilities = cache(get_default_capabilities)


def _encode_value(value):
    """Reduce `value` to strings, floats and lists. A GL enum becomes its number."""
    if isinstance(value, int | float | np.number):
        return float(value)
    if isinstance(value, np.ndarray):
        data = (value + 0).tobytes()  # Adding 0 turns -0.0 into 0.0.
        return [value.dtype.str, hashlib.sha256(data).hexdigest()]
    if isinstance(value, tuple | list):
        return [_encode_value(item) for item in value]
    assert value is None or type(value) is str, f"cannot encode {value!r}"
    return value


def _compute_digest(encoded_value):
    return hashlib.sha256(repr(encoded_value).encode()).hexdigest()[:8]


@cache
def _compute_program_digest(program):
    """Hash the shader sources, with each variable name replaced by the index of its first declaration."""
    source = "\n".join([program.vertex, program.geometry or "", program.fragment])
    variables = dict.fromkeys(_GLSL_DECLARATION.findall(source))
    placeholders = {variable: f"${index}" for index, variable in enumerate(variables)}
    tokens = re.findall(r"\w+|\S", source)
    return _compute_digest([placeholders.get(token, token) for token in tokens])


def _convert_to_gl_call(command):
    """Return a function name and its arguments. An object is its GL type and a label with its creation index."""
    match command:
        case commands.CallCommand(function, arguments) | commands.QueryCommand(function, arguments):
            return function, arguments
        case commands.CreateObject(gl_object):
            return "glGen", gl_object
        case commands.DeleteObject(gl_object):
            return "glDelete", gl_object
        case commands.LoadVertices(program, vertices):
            return "glBufferData", _compute_program_digest(program), vertices
        case commands.UseProgram(program, uniform_color):
            return "glUseProgram", _compute_program_digest(program), uniform_color
        case commands.DrawTiles(tile_count, column_count, primitive, first_vertex, vertex_count, states):
            return "glDrawArrays", tile_count, column_count, primitive, first_vertex, vertex_count, states
        case commands.ReadPixels(box, pixel_format, pixel_type):
            return "glReadPixels", box, pixel_format, pixel_type
        case commands.SwitchContext():
            return ("eglMakeCurrent",)
    raise TypeError(f"unknown command {command!r}")


def _list_gl_calls(case_name, api):
    """Return the context attributes and the calls of a reproducer, which omits the warm-up draws and state resets."""
    capabilities = _get_capabilities(api)
    try:
        script = get_script_case(case_name).build_script(capabilities, 0)
        job = lowering.lower_script(script, capabilities, is_isolated=True).build_job()
    except UnsupportedError:
        return None
    return [lowering.get_context_config(script), *map(_convert_to_gl_call, job.commands)]


def compute_script_digest(case_name):
    return _compute_digest(_encode_value([_list_gl_calls(case_name, api) for api in _APIS]))


def compute_inputs_digest(format_name, variant):
    tiles = [generate_tile_inputs(FORMATS[format_name], variant, seed) for seed in (0, 1)]
    values = [(inputs.source, inputs.second_source, inputs.destination, inputs.constant) for inputs in tiles]
    return _compute_digest(_encode_value(values))


def compute_profile_digest(profile):
    """Hash the case names of `profile` in run order, and the GL enums of each sweep case."""
    digest = hashlib.sha256()
    for batch in plan_batches(make_selection(profile=profile)):
        digest.update("\n".join([*batch.list_names(), ""]).encode())
        if isinstance(batch, SweepBatch):
            digest.update(batch.states.astype("<u2").tobytes())
    return digest.hexdigest()[:8]


def compute_hunt_digest(api, seed):
    """Hash the names of the first cases of a hunt."""
    return _compute_digest(list(iter_hunt_names(_get_capabilities(api), (), seed, _HUNT_CASE_COUNT)))

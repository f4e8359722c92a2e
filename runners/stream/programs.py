"""Lowers `LoadVertices` and `UseProgram` to the GL calls in signatures.py, for all executors and reproducers.

The calls depend on the programs and attribute arrays of a context, so they are generated at execution time and are not
part of a `Job`.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.gl import GL
from blendcheck.runners.stream.commands import (
    CallCommand,
    Command,
    CreateObject,
    LoadVertices,
    ObjectName,
    ProgramSource,
    UseProgram,
    build_call,
)

COLOR_UNIFORM = "color"
_VEC4_BYTES = 16
_COLOR_LOCATION = ObjectName("UniformLocation", "color_location")


class AssignResult(NamedTuple):
    """Executes `call`, and assigns its return value to `name`, which may already have a value."""

    name: ObjectName
    call: CallCommand


class BuildProgram(NamedTuple):
    """Runs `commands` unless the context already has `name`. The job fails if the program is not linked."""

    name: ObjectName
    shaders: tuple[ObjectName, ...]  # The shaders whose info logs are reported if the link fails.
    commands: tuple[CallCommand | CreateObject | AssignResult, ...]


LoweredCommand = Command | AssignResult | BuildProgram


class ProgramObjects(NamedTuple):
    program: ObjectName
    vertex_buffer: ObjectName

    @classmethod
    def from_index(cls, index: int) -> "ProgramObjects":
        return cls(ObjectName("Program", f"program{index}"), ObjectName("Buffer", f"vertex_buffer{index}"))


@cache
def create_build_command(program: ProgramSource, objects: ProgramObjects) -> BuildProgram:
    """Return the commands that build `program`. Attribute i is bound to location i, to avoid a blocking query."""
    sources = {GL.VERTEX_SHADER: program.vertex, GL.FRAGMENT_SHADER: program.fragment}
    if program.geometry:
        sources[GL.GEOMETRY_SHADER] = program.geometry
    shaders = tuple(ObjectName("Shader", f"{objects.program.label}_{stage.name.lower()}") for stage in sources)
    commands: list[CallCommand | CreateObject | AssignResult] = [
        AssignResult(objects.program, build_call("glCreateProgram"))
    ]
    for shader, (stage, source) in zip(shaders, sources.items(), strict=True):
        commands.append(AssignResult(shader, build_call("glCreateShader", stage)))
        commands.append(build_call("glShaderSource", shader, source))
        commands.append(build_call("glCompileShader", shader))
        commands.append(build_call("glAttachShader", objects.program, shader))
    for location, attribute in enumerate(program.attributes):
        commands.append(build_call("glBindAttribLocation", objects.program, location, attribute))
    for function, location, source_index, name in program.output_locations:
        commands.append(build_call(function, objects.program, location, source_index, name))
    commands.append(build_call("glLinkProgram", objects.program))
    commands.append(CreateObject(objects.vertex_buffer))
    return BuildProgram(objects.program, shaders, tuple(commands))


def _list_disable_calls(enabled_locations: Sequence[int | None]) -> list[CallCommand]:
    locations = [location for location in reversed(enabled_locations) if location is not None]
    return [build_call("glDisableVertexAttribArray", location) for location in locations]


@cache
def list_binding_calls(
    objects: ProgramObjects, locations: tuple[int | None, ...], previous_locations: tuple[int | None, ...]
) -> tuple[CallCommand, ...]:
    """Return the calls that make a program and its vertex buffer current.

    `locations` has the location of each interleaved vec4 attribute, or None for one that the linker removed.
    `previous_locations` is the same for the program that was current.
    """
    calls = [
        build_call("glUseProgram", objects.program),
        build_call("glBindBuffer", GL.ARRAY_BUFFER, objects.vertex_buffer),
    ]
    calls += _list_disable_calls(previous_locations)
    stride = _VEC4_BYTES * len(locations)
    for index, location in enumerate(locations):
        if location is not None:
            calls.append(build_call("glEnableVertexAttribArray", location))
            calls.append(build_call("glVertexAttribPointer", location, 4, GL.FLOAT, False, stride, _VEC4_BYTES * index))
    return tuple(calls)


class ProgramLowering:
    """Assigns object names to each distinct program, and tracks the enabled vertex attribute arrays."""

    def __init__(self, buffer_usage: GL = GL.STATIC_DRAW) -> None:
        self._buffer_usage = buffer_usage
        self._objects: dict[ProgramSource, ProgramObjects] = {}
        self._enabled_locations: tuple[int, ...] = ()

    def _lower_load_vertices(self, program: ProgramSource, vertices: NDArray[Any]) -> Iterator[LoweredCommand]:
        if program not in self._objects:
            self._objects[program] = ProgramObjects.from_index(len(self._objects))
        objects = self._objects[program]
        yield create_build_command(program, objects)
        yield build_call("glBindBuffer", GL.ARRAY_BUFFER, objects.vertex_buffer)
        yield build_call("glBufferData", GL.ARRAY_BUFFER, vertices.nbytes, vertices, self._buffer_usage)

    def _lower_use_program(self, program: ProgramSource, color: tuple[float, ...] | None) -> Iterator[LoweredCommand]:
        objects = self._objects[program]
        locations = tuple(range(len(program.attributes)))
        yield from list_binding_calls(objects, locations, self._enabled_locations)
        self._enabled_locations = locations
        if color:
            yield AssignResult(_COLOR_LOCATION, build_call("glGetUniformLocation", objects.program, COLOR_UNIFORM))
            yield build_call("glUniform4fv", _COLOR_LOCATION, 1, np.array(color, np.float32))

    def lower_command(self, command: Command) -> Iterable[LoweredCommand]:
        """A command other than `LoadVertices` and `UseProgram` is returned unchanged."""
        if isinstance(command, LoadVertices):
            return self._lower_load_vertices(*command)
        if isinstance(command, UseProgram):
            return self._lower_use_program(*command)
        return (command,)

    def disable_attribute_arrays(self) -> list[CallCommand]:
        """Return the calls that disable all enabled attribute arrays, so that the next command can use any context."""
        calls = _list_disable_calls(self._enabled_locations)
        self._enabled_locations = ()
        return calls

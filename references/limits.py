"""The implementation limits that determine which cases can run, and the minimum value that each API requires.

The values are from the tables of implementation-dependent state: GL 4.6 section 23, ES 3.2 section 21.2, and their
counterparts in earlier versions. WebGL has the minimums of the ES version that it is based on.
"""

from typing import NamedTuple

from blendcheck.references.capabilities import Capabilities
from blendcheck.references.gl import GL


class _Minimums(NamedTuple):
    es2: int | None  # None if the API has no such limit.
    es3: int
    gl33: int
    gl41: int


_MINIMUMS = {
    GL.MAX_DRAW_BUFFERS: _Minimums(None, 4, 8, 8),
    GL.MAX_COLOR_ATTACHMENTS: _Minimums(None, 4, 8, 8),
    GL.MAX_DUAL_SOURCE_DRAW_BUFFERS: _Minimums(1, 1, 1, 1),
    GL.MAX_SAMPLES: _Minimums(None, 4, 4, 4),
    # The largest sample count of an RGBA8 renderbuffer, which must reach MAX_SAMPLES (ES 3.0 section 4.4.2.2).
    GL.SAMPLES: _Minimums(None, 4, 4, 4),
    GL.MAX_TEXTURE_SIZE: _Minimums(64, 2048, 1024, 16384),
    GL.MAX_3D_TEXTURE_SIZE: _Minimums(None, 256, 256, 2048),
    GL.MAX_CUBE_MAP_TEXTURE_SIZE: _Minimums(16, 2048, 1024, 16384),
    GL.MAX_RENDERBUFFER_SIZE: _Minimums(1, 2048, 1024, 16384),
}
LIMITS = tuple(_MINIMUMS)


def get_required_minimum(limit: GL, capabilities: Capabilities) -> int | None:
    """Return the minimum value that the API of `capabilities` requires for `limit`, or None if it has no such query."""
    if limit is GL.MAX_DUAL_SOURCE_DRAW_BUFFERS and not capabilities.supports_dual_source:
        return None
    if limit is GL.SAMPLES and not capabilities.supports_sample_count_query:
        return None
    minimums = _MINIMUMS[limit]
    if capabilities.is_desktop:
        return minimums.gl41 if capabilities.is_version_at_least(gl=(4, 1)) else minimums.gl33
    return minimums.es2 if capabilities.is_es2 else minimums.es3

"""Detects software renderers, to select a display and to reject a software fallback. No case status depends on it."""

SOFTWARE_RENDERER_NAMES = ("llvmpipe", "softpipe", "lavapipe", "swiftshader", "swrast", "software", "basic render")


def is_software_renderer(renderer: str) -> bool:
    return any(name in renderer.lower() for name in SOFTWARE_RENDERER_NAMES)

/* A mock of a minimal vendor EGL 1.4 that wraps the system libEGL. It has no extensions, rejects minor versions and
 * surfaceless contexts, and does not resolve core GL functions in eglGetProcAddress. */
#include <string.h>

#include "egl_basics.h"

#define SURFACELESS_PLATFORM 0x31DD

EGLDisplay eglGetDisplay(EGLNativeDisplayType native) { return REAL(eglGetPlatformDisplay)(SURFACELESS_PLATFORM, 0, 0); }

const char *eglQueryString(EGLDisplay display, EGLint name) { return !display ? 0 : name == EGL_VERSION ? "1.4" : ""; }

__eglMustCastToProperFunctionPointerType eglGetProcAddress(const char *name) {
    const char *suffix = name + strlen(name) - 3;
    return strcmp(suffix, "OES") && strcmp(suffix, "EXT") && strcmp(suffix, "KHR") ? 0 : REAL(eglGetProcAddress)(name);
}

EGLContext eglCreateContext(EGLDisplay display, EGLConfig config, EGLContext shared, const EGLint *attributes) {
    for (const EGLint *attribute = attributes; *attribute != EGL_NONE; attribute += 2)
        if (*attribute != EGL_CONTEXT_CLIENT_VERSION) return EGL_NO_CONTEXT;
    return REAL(eglCreateContext)(display, config, shared, attributes);
}

EGLBoolean eglMakeCurrent(EGLDisplay display, EGLSurface draw, EGLSurface read, EGLContext context) {
    return (draw || !context) && REAL(eglMakeCurrent)(display, draw, read, context);
}

FORWARD_CALL(EGLBoolean, eglChooseConfig,
             (EGLDisplay display, const EGLint *attributes, EGLConfig *configs, EGLint max_count, EGLint *count),
             display, attributes, configs, max_count, count)

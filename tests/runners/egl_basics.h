/* The functions that the mock EGL libraries forward unchanged to the system libEGL, whose path is SYSTEM_EGL. */
#include <EGL/egl.h>
#include <dlfcn.h>

#define REAL(name) ((__typeof__(name) *)dlsym(dlopen(SYSTEM_EGL, RTLD_NOW), #name))
#define FORWARD_CALL(type, name, parameters, ...) \
    type name parameters { return REAL(name)(__VA_ARGS__); }

FORWARD_CALL(EGLBoolean, eglInitialize, (EGLDisplay display, EGLint *major, EGLint *minor), display, major, minor)
FORWARD_CALL(EGLBoolean, eglBindAPI, (EGLenum api), api)
FORWARD_CALL(EGLBoolean, eglGetConfigAttrib, (EGLDisplay display, EGLConfig config, EGLint attribute, EGLint *value),
             display, config, attribute, value)
FORWARD_CALL(EGLSurface, eglCreatePbufferSurface, (EGLDisplay display, EGLConfig config, const EGLint *attributes),
             display, config, attributes)
FORWARD_CALL(EGLBoolean, eglDestroyContext, (EGLDisplay display, EGLContext context), display, context)
FORWARD_CALL(EGLBoolean, eglDestroySurface, (EGLDisplay display, EGLSurface surface), display, surface)
FORWARD_CALL(EGLint, eglGetError, (void))

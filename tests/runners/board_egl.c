/* A mock of an embedded board's EGL that wraps the system libEGL. The device platform has a software renderer; the GPU
 * is available only on the GBM platform, without pbuffers. The library also mocks libgbm and /dev/dri. The environment
 * variable BOARD_FAULT selects a fault to inject into the GPU. */
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl32.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "egl_basics.h"

#define REAL_GL(name) ((__typeof__(name) *)REAL(eglGetProcAddress)(#name))
#define LIBC(name) ((int (*)(const char *, int, int))dlsym(dlopen("libc.so.6", RTLD_NOW), #name))
#define LEAK_BYTES (250 << 20)
#define RENDER_NODE "/dev/dri/renderD129"

static EGLDisplay gpu_display;
static int reports_resets, was_reset;

static int has_fault(const char *name) {
    return REAL(eglGetCurrentDisplay)() == gpu_display && getenv("BOARD_FAULT") && !strcmp(getenv("BOARD_FAULT"), name);
}

int access(const char *path, int mode) {
    if (strncmp(path, "/dev/dri", 8)) return LIBC(access)(path, mode, 0);
    return strcmp(path, RENDER_NODE) ? -1 : 0;
}

int open(const char *path, int flags, int mode) {
    return LIBC(open)(strcmp(path, RENDER_NODE) ? path : "/dev/null", flags, mode);
}

void *gbm_create_device(int file_descriptor) {
    return file_descriptor >= 0 && !getenv("BOARD_DENIES_ACCESS") ? &gpu_display : 0;
}

static EGLDisplay get_platform_display(EGLenum platform, void *native, const EGLint *attributes) {
    if (platform == EGL_PLATFORM_DEVICE_EXT) return REAL(eglGetPlatformDisplay)(platform, native, 0);
    if (platform != EGL_PLATFORM_GBM_KHR || native != &gpu_display) return 0;
    return gpu_display = REAL(eglGetPlatformDisplay)(EGL_PLATFORM_SURFACELESS_MESA, 0, 0);
}

EGLDisplay eglGetDisplay(EGLNativeDisplayType native) { return 0; }

const char *eglQueryString(EGLDisplay display, EGLint name) {
    if (!display) return "EGL_EXT_platform_base EGL_EXT_platform_device EGL_KHR_platform_gbm";
    return name == EGL_VERSION ? "1.5" : "EGL_KHR_surfaceless_context EGL_EXT_create_context_robustness";
}

EGLBoolean eglChooseConfig(EGLDisplay display, const EGLint *attributes, EGLConfig *configs, EGLint max_count, EGLint *count) {
    *count = 0;
    int has_pbuffers = display != gpu_display || getenv("BOARD_NEEDS_SURFACE");
    if (!has_pbuffers && attributes[0] == EGL_SURFACE_TYPE && attributes[1]) return EGL_TRUE;
    return REAL(eglChooseConfig)(display, attributes, configs, max_count, count);
}

EGLContext eglCreateContext(EGLDisplay display, EGLConfig config, EGLContext shared, const EGLint *attributes) {
    EGLint filtered_attributes[16] = {EGL_NONE}, *cursor = filtered_attributes;
    if (display == gpu_display && REAL(eglQueryAPI)() == EGL_OPENGL_API) return 0;
    if (has_fault("one_context")) return 0;
    for (reports_resets = 0; *attributes != EGL_NONE; attributes += 2)
        if (attributes[0] == EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT) reports_resets = attributes[1] == EGL_LOSE_CONTEXT_ON_RESET;
        else *cursor++ = attributes[0], *cursor++ = attributes[1], *cursor = EGL_NONE;
    return REAL(eglCreateContext)(display, config, shared, filtered_attributes);
}

static const GLubyte *get_string(GLenum name) {
    int is_gpu = REAL(eglGetCurrentDisplay)() == gpu_display && !has_fault("software");
    return name == GL_RENDERER && is_gpu ? (const GLubyte *)"Board GPU" : REAL_GL(glGetString)(name);
}

static void set_blend_func_separate(GLenum src_rgb, GLenum dst_rgb, GLenum src_alpha, GLenum dst_alpha) {
    int is_trigger_factor = src_rgb == GL_SRC_ALPHA_SATURATE;
    if (is_trigger_factor && has_fault("crash")) abort();
    while (is_trigger_factor && has_fault("hang")) continue;
    was_reset |= is_trigger_factor && (has_fault("reset") || has_fault("innocent_reset"));
    if (is_trigger_factor && has_fault("leak")) memset(malloc(LEAK_BYTES), 1, LEAK_BYTES);
    if (is_trigger_factor && has_fault("incorrect_factor")) src_rgb = GL_ZERO;
    REAL_GL(glBlendFuncSeparate)(src_rgb, dst_rgb, src_alpha, dst_alpha);
}

static void draw_arrays(GLenum mode, GLint first, GLsizei count) {
    if (has_fault("slow")) nanosleep(&(struct timespec){0, 100000000}, 0);
    if (!was_reset) REAL_GL(glDrawArrays)(mode, first, count);
}

static GLenum get_reset_status(void) {
    if (!was_reset || !reports_resets) return GL_NO_ERROR;
    return has_fault("innocent_reset") ? GL_INNOCENT_CONTEXT_RESET : GL_GUILTY_CONTEXT_RESET;
}

__eglMustCastToProperFunctionPointerType eglGetProcAddress(const char *name) {
    if (!strcmp(name, "eglGetPlatformDisplayEXT")) return (void *)get_platform_display;
    if (!strcmp(name, "glGetString")) return (void *)get_string;
    if (!strcmp(name, "glBlendFuncSeparate")) return (void *)set_blend_func_separate;
    if (!strcmp(name, "glDrawArrays")) return (void *)draw_arrays;
    if (strstr(name, "glGetGraphicsResetStatus")) return (void *)get_reset_status;
    return REAL(eglGetProcAddress)(name);
}

EGLBoolean eglMakeCurrent(EGLDisplay display, EGLSurface draw, EGLSurface read, EGLContext context) {
    return (draw || !context || !getenv("BOARD_NEEDS_SURFACE")) && REAL(eglMakeCurrent)(display, draw, read, context);
}

/* Replays an export that was created with `--api gles2`, on EGL's default display.
 *
 *     cc replay.c -o replay -lEGL -lGLESv2 && mkdir -p CAPTURES && ./replay EXPORT CAPTURES
 *
 * On Mesa with no window system, set EGL_PLATFORM=surfaceless. */
#include <EGL/egl.h>
#include <GLES2/gl2.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 8, HEIGHT = 4, PIXEL_COUNT = WIDTH * HEIGHT, MAX_TILE_BYTES = PIXEL_COUNT * 16 };
enum { POSITION_LOCATION = 0, COLOR_LOCATION = 1 };

typedef struct {
    char name[128], storage[16], filled_by[16];
    unsigned internal_format, upload_format, upload_type, read_format, read_type, tile_bytes;
    float constant[4];
} Sweep;

static const char *export_directory, *captures_directory;

static void exit_unless(int condition, const char *message) {
    if (condition) return;
    fprintf(stderr, "replay: %s\n", message);
    exit(1);
}

static FILE *open_file(const char *directory, const char *prefix, const char *name, const char *suffix, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%s%s", directory, prefix, name, suffix);
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        exit(1);
    }
    return file;
}

static void load_tile(const Sweep *sweep, const char *suffix, void *tile) {
    FILE *file = open_file(export_directory, "sweeps/", sweep->name, suffix, "rb");
    exit_unless(fread(tile, 1, MAX_TILE_BYTES, file) > 0, "a tile file of the export is empty or unreadable");
    fclose(file);
}

static void create_context(void) {
    EGLDisplay display = eglGetDisplay(EGL_DEFAULT_DISPLAY);
    EGLint config_count = 0;
    EGLint attributes[] = {EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, EGL_OPENGL_ES2_BIT, EGL_NONE};
    EGLConfig config;
    exit_unless(eglInitialize(display, NULL, NULL), "eglInitialize failed");
    exit_unless(eglChooseConfig(display, attributes, &config, 1, &config_count) && config_count,
                "eglChooseConfig found no ES 2.0 pbuffer config");
    EGLSurface surface = eglCreatePbufferSurface(display, config, (EGLint[]){EGL_WIDTH, 1, EGL_HEIGHT, 1, EGL_NONE});
    EGLContext context = eglCreateContext(display, config, NULL, (EGLint[]){EGL_CONTEXT_CLIENT_VERSION, 2, EGL_NONE});
    exit_unless(context && eglMakeCurrent(display, surface, surface, context), "cannot create or bind an ES 2.0 context");
}

static void attach_shader(GLuint program, GLenum stage, const char *source) {
    GLuint shader = glCreateShader(stage);
    glShaderSource(shader, 1, &source, NULL);
    glCompileShader(shader);
    glAttachShader(program, shader);
}

/* Sets up the program and the vertex arrays: one point for each pixel, with its source color as an attribute. */
static void set_up_program(void) {
    static float positions[PIXEL_COUNT][2];
    GLuint program = glCreateProgram();
    attach_shader(program, GL_VERTEX_SHADER,
        "attribute vec2 position; attribute vec4 color; varying vec4 source;\n"
        "void main() { source = color; gl_PointSize = 1.0; gl_Position = vec4(position, 0.0, 1.0); }");
    attach_shader(program, GL_FRAGMENT_SHADER,
        "#ifdef GL_FRAGMENT_PRECISION_HIGH\nprecision highp float;\n#else\nprecision mediump float;\n#endif\n"
        "varying vec4 source; void main() { gl_FragColor = source; }");
    glBindAttribLocation(program, POSITION_LOCATION, "position");
    glBindAttribLocation(program, COLOR_LOCATION, "color");
    glLinkProgram(program);
    glUseProgram(program);
    for (int pixel = 0; pixel < PIXEL_COUNT; pixel++) {
        positions[pixel][0] = (pixel % WIDTH + 0.5f) * 2 / WIDTH - 1;
        positions[pixel][1] = (pixel / WIDTH + 0.5f) * 2 / HEIGHT - 1;
    }
    glVertexAttribPointer(POSITION_LOCATION, 2, GL_FLOAT, GL_FALSE, 0, positions);
    glEnableVertexAttribArray(POSITION_LOCATION);
    glEnableVertexAttribArray(COLOR_LOCATION);
    glViewport(0, 0, WIDTH, HEIGHT);
    glDisable(GL_DITHER);
    exit_unless(glGetError() == GL_NO_ERROR, "the program setup generated a GL error");
}

static void draw_tile(const float *colors) {
    glVertexAttribPointer(COLOR_LOCATION, 4, GL_FLOAT, GL_FALSE, 0, colors);
    glDrawArrays(GL_POINTS, 0, PIXEL_COUNT);
}

/* Returns 0 if the driver does not support the format of `sweep`.
 * In ES 2.0, binding an unused name creates the object, so every sweep uses object name 1. */
static int create_framebuffer(const Sweep *sweep) {
    glBindFramebuffer(GL_FRAMEBUFFER, 1);
    if (!strcmp(sweep->storage, "renderbuffer")) {
        glBindRenderbuffer(GL_RENDERBUFFER, 1);
        glRenderbufferStorage(GL_RENDERBUFFER, sweep->internal_format, WIDTH, HEIGHT);
        glFramebufferRenderbuffer(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_RENDERBUFFER, 1);
    } else {
        glBindTexture(GL_TEXTURE_2D, 1);
        glTexImage2D(GL_TEXTURE_2D, 0, sweep->internal_format, WIDTH, HEIGHT, 0, sweep->upload_format, sweep->upload_type, NULL);
        glFramebufferTexture2D(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_TEXTURE_2D, 1, 0);
    }
    return glGetError() == GL_NO_ERROR && glCheckFramebufferStatus(GL_FRAMEBUFFER) == GL_FRAMEBUFFER_COMPLETE;
}

static void replay_sweep(const Sweep *sweep) {
    static float source[PIXEL_COUNT * 4], destination[PIXEL_COUNT * 4], result[PIXEL_COUNT * 4];
    int is_filled_by_draw = !strcmp(sweep->filled_by, "draw");
    unsigned id, mode_rgb, src_rgb, dst_rgb, mode_alpha, src_alpha, dst_alpha;
    load_tile(sweep, ".source.bin", source);
    load_tile(sweep, is_filled_by_draw ? ".fill.bin" : ".destination.bin", destination);
    FILE *cases_file = open_file(export_directory, "sweeps/", sweep->name, ".csv", "r");
    FILE *capture = open_file(captures_directory, "", sweep->name, ".bin", "wb");
    glBlendColor(sweep->constant[0], sweep->constant[1], sweep->constant[2], sweep->constant[3]);
    /* `%*[^\n]` skips the rest of the previous line: the CSV header or the previous case's name. */
    while (fscanf(cases_file, "%*[^\n] %u,%u,%u,%u,%u,%u,%u", &id, &mode_rgb, &src_rgb, &dst_rgb, &mode_alpha, &src_alpha, &dst_alpha) == 7) {
        const uint8_t id_bytes[] = {id & 255, id >> 8 & 255, id >> 16 & 255, id >> 24};
        glDisable(GL_BLEND);
        if (is_filled_by_draw) draw_tile(destination);
        else glTexSubImage2D(GL_TEXTURE_2D, 0, 0, 0, WIDTH, HEIGHT, sweep->upload_format, sweep->upload_type, destination);
        glEnable(GL_BLEND);
        glBlendEquationSeparate(mode_rgb, mode_alpha);
        glBlendFuncSeparate(src_rgb, dst_rgb, src_alpha, dst_alpha);
        draw_tile(source);
        glReadPixels(0, 0, WIDTH, HEIGHT, sweep->read_format, sweep->read_type, result);
        if (glGetError() != GL_NO_ERROR) {
            fprintf(stderr, "replay: a GL error stopped sweep %s\n", sweep->name);
            break;
        }
        fwrite(id_bytes, 1, sizeof id_bytes, capture);
        fwrite(result, 1, sweep->tile_bytes, capture);
    }
    fclose(cases_file);
    exit_unless(!fclose(capture), "cannot write a capture file");
}

int main(int argc, char **argv) {
    Sweep sweep;
    exit_unless(argc == 3, "usage: replay EXPORT CAPTURES");
    export_directory = argv[1];
    captures_directory = argv[2];
    create_context();
    set_up_program();

    FILE *driver_file = open_file(captures_directory, "", "driver", ".txt", "w");
    fprintf(driver_file, "%s\n%s\n%s\n", glGetString(GL_VENDOR), glGetString(GL_RENDERER), glGetString(GL_VERSION));
    fclose(driver_file);

    FILE *sweeps_file = open_file(export_directory, "", "sweeps", ".csv", "r");
    while (fscanf(sweeps_file, "%*[^\n] %127[^,],%*[^,],%u,%u,%u,%u,%u,%u,%*u,%f,%f,%f,%f,%15[^,],%15[^,]", sweep.name,
                  &sweep.internal_format, &sweep.upload_format, &sweep.upload_type, &sweep.read_format, &sweep.read_type,
                  &sweep.tile_bytes, &sweep.constant[0], &sweep.constant[1], &sweep.constant[2], &sweep.constant[3],
                  sweep.storage, sweep.filled_by) == 13) {
        exit_unless(sweep.tile_bytes <= MAX_TILE_BYTES, "tile_bytes exceeds MAX_TILE_BYTES");
        if (create_framebuffer(&sweep)) replay_sweep(&sweep);
        else fprintf(stderr, "replay: the driver does not support the format of sweep %s\n", sweep.name);
    }
    fclose(sweeps_file);
    return 0;
}

/* Draws a disc, and asks the model what it is. docs/tutorial.md shows how to build and run this. */
#include <stdio.h>

#include "shapes.h"

enum { SIDE = 24, RADIUS = 7 };

static uint8_t arena[SHAPES_ARENA_BYTES] __attribute__((aligned(SHAPES_ARENA_ALIGNMENT)));

int main(void)
{
    static const char *const labels[] = {"circle", "cross", "square", "triangle"};

    if (shapes_init(arena) != 0) return 1;

    shapes_input0_t *pixel = shapes_input(arena, 0);
    for (int y = -SIDE / 2; y < SIDE / 2; y++) {
        for (int x = -SIDE / 2; x < SIDE / 2; x++) {
            *pixel++ = shapes_quantize_input0(x * x + y * y < RADIUS * RADIUS ? 0.8f : 0.1f);
        }
    }

    if (shapes_invoke(arena) != 0) return 1;

    const shapes_output0_t *scores = shapes_output(arena, 0);
    int best = 0;
    for (int i = 1; i < SHAPES_OUTPUT0_ELEMENTS; i++) {
        if (scores[i] > scores[best]) best = i;
    }
    printf("I see a %s (%.2f)\n", labels[best], shapes_dequantize_output0(scores[best]));
    return 0;
}

/* A camera's frame in, and a class out. docs/chain.md shows how to build and run this. */
#include <stdio.h>

#include "shapes_chain.h"

static shapes_chain_t chain;
static uint8_t frame[SHAPES_CHAIN_FRAME_HEIGHT][SHAPES_CHAIN_ROW_BYTES];

int main(int argc, char **argv)
{
    FILE *camera = argc > 1 ? fopen(argv[1], "rb") : NULL;
    if (!camera || shapes_chain_init(&chain) != 0) return 1;

    while (fread(frame, sizeof frame, 1, camera) == 1) {
        if (shapes_chain_frame(&chain, frame, sizeof *frame) != 0 || shapes_chain_run(&chain) != 0) return 1;
        const shapes_class_t best = chain.result.top[0];
        printf("I see a %s (%d%%)\n", shapes_chain_label(best.index), (int)(100 * best.score / SHAPES_CHAIN_SCORE_ONE));
    }
    return 0;
}

/* A WAV file in, and a word out. docs/chain.md shows how to build and run this. */
#include <stdio.h>

#include "kws_chain.h"

static kws_chain_t chain;

int main(int argc, char **argv)
{
    FILE *wav = argc > 1 ? fopen(argv[1], "rb") : NULL;
    if (!wav || fseek(wav, 44, SEEK_SET) != 0) return 1; /* past a plain header, to 16 kHz mono */
    if (kws_chain_init(&chain) != 0) return 1;

    int16_t buffer[256]; /* of any size, as a microphone's driver fills it */
    for (size_t count; (count = fread(buffer, sizeof *buffer, 256, wav)) > 0;) {
        const int16_t *samples = buffer;
        for (int status; (status = kws_chain_push(&chain, &samples, &count)) != 0;) {
            if (status < 0) return 1;
            for (int i = 0; i < chain.result.event_count; i++) {
                printf("I heard %s\n", kws_chain_label(chain.result.events[i].index));
            }
        }
    }
    return 0;
}

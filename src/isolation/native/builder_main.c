#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "isolation/native/builder.h"

void notify_failure(int server, enum notice_type type, const struct error *err)
{
    struct notice notice = {.type = type, .error = *err};
    (void)packet_send(server, &notice, sizeof notice, NULL);
}

int main(int count, char **arguments)
{
    if (count >= 2) {
        struct builder_options options = builder_options_read(arguments + 2);
        if (strcmp(arguments[1], ROLE_KEEPER) == 0)
            return keeper_main(&options);
        if (strcmp(arguments[1], ROLE_BUILDER) == 0)
            return builder_main(&options);
    }
    (void)fputs("This program is part of Hutch, which starts it by itself.\n", stderr);
    return EXIT_FAILURE;
}

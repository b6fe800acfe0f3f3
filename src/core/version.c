#include "loss.h"

#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)

const char *loss_version(void)
{
    return TEXT(LOSS_VERSION_MAJOR) "." TEXT(LOSS_VERSION_MINOR) "." TEXT(LOSS_VERSION_PATCH);
}

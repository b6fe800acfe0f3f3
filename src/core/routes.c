#include "core/routes.h"

route_probe *loss_route_probe;

/* What the routes of model services and of their controllers share. */
#pragma once

#include "agent/model/service.h"
#include "api/api.h"

void model_refuse(struct http_request *request, const struct error *err);

#include "cli/doctor/doctor.h"

void check_gvisor(struct doctor *doctor, const struct engine_config *config)
{
    (void)open_isolation(doctor, config, ISOLATION_GVISOR);
}

/* systemd's readiness protocol, so that `systemctl start` returns once a run could succeed. */
#pragma once

/* Does nothing unless a service manager has asked, through NOTIFY_SOCKET. */
void service_manager_announce(void);

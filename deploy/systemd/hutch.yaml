# The settings of hutch.service; see hutch(1). After a change: sudo systemctl restart hutch
# Anyone can read this file. Put secrets in /etc/hutch/environment, as NAME=VALUE, with mode 600.

listen: 127.0.0.1:9385

# Refuse to start with soft limits.
#cgroups: require

# For strangers' code. First: sudo -u hutch hutch setup gvisor
#isolation: gvisor

# What guests may reach.
#network: [api.example.com, "*.cdn.example.com"]

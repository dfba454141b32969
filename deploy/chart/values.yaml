image:
  # The name that the archive from `cargo xtask dist` is imported under.
  repository: localhost/profiler-agent
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

otlp:
  # Such as http://collector.monitoring:4317, or http://$(NODE_IP):4317 for one on each node.
  endpoint: ""
  # A Secret in the release's namespace, and which of its keys holds what.
  secret:
    name: ""
    keys:
      token: ""
      headers: ""
      certificate: ""
      clientCertificate: ""
      clientKey: ""

# The --config file: any long flag of `profiler-agent run`. Running agents take up frequency, include
# and exclude. A change to any other restarts them.
settings:
  # profile: [cpu, off-cpu, memory]
  exclude: []

# More variables, in the form of a container's `env`.
env: []

# For probes and metrics, inside the pod's own network. An IPv6 cluster needs "[::]".
listen:
  address: 0.0.0.0
  port: 7878

# For a runtime or a policy under which the capabilities below are not enough.
privileged: false

# docs/privileges.md gives the reason for each.
capabilities:
  - BPF
  - PERFMON
  - SYS_ADMIN
  - SYS_PTRACE
  - DAC_READ_SEARCH
  - CHECKPOINT_RESTORE
  - SYSLOG
  - SYS_RESOURCE
  - SETUID
  - SETGID
  - KILL

seccompProfile:
  type: RuntimeDefault
# A runtime's default profiles keep a container from the processes and files of all others.
appArmorProfile:
  type: Unconfined
seLinuxOptions:
  type: spc_t

resources:
  # The peak under compilers, and their CPU at 99 Hz.
  requests:
    cpu: 20m
    memory: 64Mi
  # Above the agent's own memory-limit of 200MiB, so that it sheds work before it is killed.
  limits:
    cpu: 500m
    memory: 256Mi

nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
tolerations:
  - operator: Exists
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}

image:
  repository: claimant
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Serve only pods on nodes with these labels, as in "claimant/serve=true". Every node when empty.
serveNodes: ""
# More flags for `claimant run`, as in ["--log-format=json"].
extraArgs: []
# "[::]" where pods have IPv6 addresses.
bindAddress: 0.0.0.0

guard:
  # Turning the guard off needs `serveNodes`: no other allocator may reach those nodes' devices.
  enabled: true
  # A Secret with tls.crt, tls.key and ca.crt. When empty, claimant is its own authority.
  certificateSecret: ""

schedulerApi:
  enabled: false
  # A Secret with the server's tls.crt and tls.key, and as ca.crt the authority of the schedulers.
  certificateSecret: claimant-api
  # Open the read-only calls to clients without a certificate, as Volcano needs.
  anonymousReads: false
  # Node scoring: the content of the --config file.
  config: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}

# Where claimant's own pods run.
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8080"

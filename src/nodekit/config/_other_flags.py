"""The kubelet's flags that set nothing that nodekit uses, as `kubelet --help` has them in 1.34."""

SWITCHES = frozenset(
    """
    anonymous-auth authentication-token-webhook contention-profiling enable-controller-attach-detach
    enable-debugging-handlers enable-load-reader enable-server exit-on-lock-contention fail-swap-on
    help kernel-memcg-notification log-cadvisor-usage log-json-split-stream log-text-split-stream
    make-iptables-util-chains protect-kernel-defaults register-node rotate-certificates
    rotate-server-certificates runonce seccomp-default serialize-image-pulls storage-driver-secure
    version
    """.split()  # noqa: SIM905
)
WITH_A_VALUE = frozenset(
    """
    address allowed-unsafe-sysctls application-metrics-count-limit
    authentication-token-webhook-cache-ttl authorization-mode
    authorization-webhook-cache-authorized-ttl authorization-webhook-cache-unauthorized-ttl
    boot-id-file bootstrap-kubeconfig cert-dir client-ca-file cloud-provider cluster-dns
    cluster-domain container-hints container-log-max-files container-log-max-size containerd
    containerd-namespace cpu-manager-reconcile-period event-burst event-qps event-storage-age-limit
    event-storage-event-limit experimental-mounter-path file-check-frequency
    global-housekeeping-interval hairpin-mode healthz-bind-address healthz-port hostname-override
    housekeeping-interval http-check-frequency image-credential-provider-bin-dir
    image-credential-provider-config image-service-endpoint kube-api-burst kube-api-content-type
    kube-api-qps kubeconfig kubelet-cgroups lock-file log-flush-frequency log-json-info-buffer-size
    log-text-info-buffer-size logging-format machine-id-file manifest-url manifest-url-header
    max-open-files node-ip node-labels node-status-max-images node-status-update-frequency
    oom-score-adj pod-cidr pod-infra-container-image pod-manifest-path port provider-id
    read-only-port register-with-taints registry-burst registry-qps reserved-memory resolv-conf
    runtime-cgroups runtime-request-timeout storage-driver-buffer-duration storage-driver-db
    storage-driver-host storage-driver-password storage-driver-table storage-driver-user
    streaming-connection-idle-timeout sync-frequency system-cgroups tls-cert-file tls-cipher-suites
    tls-min-version tls-private-key-file v vmodule volume-plugin-dir volume-stats-agg-period
    """.split()  # noqa: SIM905
)
# Those that linger in people's unit files, and the first release that refuses each.
REMOVED_IN = {
    "cloud-config": "1.34",
    "container-runtime": "1.27",
    "keep-terminated-pod-volumes": "1.31",
    "network-plugin": "1.24",
    "pod-infra-container-image": "1.35",
}

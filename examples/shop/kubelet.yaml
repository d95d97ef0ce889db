apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
cpuManagerPolicy: static
kubeReserved: {cpu: 100m, memory: 256Mi}
podPidsLimit: 4096
evictionHard: {memory.available: 200Mi}
mergeDefaultEvictionSettings: true

apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: laneyard}
spec:
  replicas: 1
  # Two at once would overwrite each other's slices.
  strategy: {type: Recreate}
  selector: {matchLabels: {app.kubernetes.io/name: laneyard-controller}}
  template:
    metadata: {labels: {app.kubernetes.io/name: laneyard-controller}}
    spec:
      serviceAccountName: controller
      priorityClassName: system-cluster-critical
      containers:
        - name: controller
          image: laneyard-dra
          args: [controller]
          resources: {requests: {cpu: 50m, memory: 64Mi}}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: settings, mountPath: /etc/laneyard, readOnly: true}
      volumes:
        - {name: settings, secret: {secretName: settings}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node, namespace: laneyard}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: laneyard-node}}
  template:
    metadata: {labels: {app.kubernetes.io/name: laneyard-node}}
    spec:
      serviceAccountName: node
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      containers:
        - name: node
          image: laneyard-dra
          args: [node]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          securityContext:
            # The folders below are root's. It needs no capability, and no device.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: settings, mountPath: /etc/laneyard, readOnly: true}
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: plugin, mountPath: /var/lib/kubelet/plugins/laneyard}
            - {name: cdi, mountPath: /var/run/cdi}
      volumes:
        - {name: settings, secret: {secretName: settings}}
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
        - {name: plugin, hostPath: {path: /var/lib/kubelet/plugins/laneyard, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}

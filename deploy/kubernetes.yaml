# Three gateways behind HAProxy. Untested: an API server has accepted this file, but no cluster has run it.
# Name your own image below, and then:
#
#   kubectl create secret generic mcpvisor --from-file=servers.json --from-file=tokens --from-file=admin-token
#   kubectl create secret tls mcpvisor-tls --cert=tls.crt --key=tls.key
#   kubectl create configmap mcpvisor-haproxy --from-file=deploy/haproxy.cfg
#   kubectl apply -f deploy/kubernetes.yaml
#
# One more gateway takes a replica, a Service like mcpvisor-2, a line in haproxy.cfg, and a restart of HAProxy.

# A StatefulSet, so that a gateway that is replaced keeps its name, and with it its tenants.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: mcpvisor}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  # HAProxy must see one gateway come back before the next drains.
  minReadySeconds: 5
  selector:
    matchLabels: {app: mcpvisor}
  template:
    metadata:
      labels: {app: mcpvisor}
    spec:
      # The drain's delay of 5 s and timeout of 20 s, 5 s to stop the servers, and some to spare.
      terminationGracePeriodSeconds: 40
      # The servers run in this pod, and have no business with the cluster.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: mcpvisor}
      containers:
        - name: mcpvisor
          image: registry.example.com/mcpvisor:1
          ports:
            - {name: mcp, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          # See Sizing in docs/operations.md.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/mcpvisor, readOnly: true}
            - {name: home, mountPath: /home/mcpvisor}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: mcpvisor, defaultMode: 0440}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: mcpvisor}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: mcpvisor}
---
# Each gateway has an address that outlasts its pod. Whether it is ready is for HAProxy to find out.
apiVersion: v1
kind: Service
metadata: {name: mcpvisor-0}
spec:
  selector: {statefulset.kubernetes.io/pod-name: mcpvisor-0}
  publishNotReadyAddresses: true
  ports: [{name: mcp, port: 8080}, {name: admin, port: 9090}]
---
apiVersion: v1
kind: Service
metadata: {name: mcpvisor-1}
spec:
  selector: {statefulset.kubernetes.io/pod-name: mcpvisor-1}
  publishNotReadyAddresses: true
  ports: [{name: mcp, port: 8080}, {name: admin, port: 9090}]
---
apiVersion: v1
kind: Service
metadata: {name: mcpvisor-2}
spec:
  selector: {statefulset.kubernetes.io/pod-name: mcpvisor-2}
  publishNotReadyAddresses: true
  ports: [{name: mcp, port: 8080}, {name: admin, port: 9090}]
---
# The hash is the same in every HAProxy, so they need not know of each other.
apiVersion: apps/v1
kind: Deployment
metadata: {name: mcpvisor-haproxy}
spec:
  replicas: 2
  selector:
    matchLabels: {app: mcpvisor-haproxy}
  template:
    metadata:
      labels: {app: mcpvisor-haproxy}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        fsGroup: 99
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:2.6
          # Without -n it sizes itself by the limit on descriptors, which in a container can be vast.
          args: [-f, /etc/haproxy/haproxy.cfg, -n, "10000"]
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            tcpSocket: {port: https}
          lifecycle:
            # It goes on listening until the Service has dropped it.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/haproxy, readOnly: true}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: mcpvisor-haproxy}
              - secret: {name: mcpvisor-tls}
---
apiVersion: v1
kind: Service
metadata: {name: mcpvisor}
spec:
  selector: {app: mcpvisor-haproxy}
  ports: [{name: https, port: 443, targetPort: https}]

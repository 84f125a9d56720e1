# For the Dask Kubernetes operator. Push the image of deploy/Dockerfile, name it below, and provide a
# ReadWriteMany claim called voicespace-data that holds study.toml and its corpus. Then:
#   kubectl apply --filename deploy/kubernetes.yaml
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: voicespace
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: voicespace:0.5.1
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: voicespace
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 8
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: voicespace:0.5.1
          # Without --memory-limit, Dask would divide the pod's memory by the node's cores.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 2GiB, --no-dashboard]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: voicespace-data}}]
---
# Idle workers are released. One stays, because voicespace submits no task until a worker is there.
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: voicespace
spec:
  cluster: voicespace
  minimum: 1
  maximum: 8
---
apiVersion: batch/v1
kind: Job
metadata:
  name: voicespace-study
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        dask.org/cluster-name: voicespace
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: study
          image: voicespace:0.5.1
          args: [voicespace, run, study.toml, --scheduler, "tcp://voicespace-scheduler:8786", --worker-timeout, "600"]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: voicespace-data}}]
---
# Whoever reaches a scheduler can run code on it. Only this cluster's own pods, and the operator, may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: voicespace
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: voicespace
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              dask.org/cluster-name: voicespace
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator

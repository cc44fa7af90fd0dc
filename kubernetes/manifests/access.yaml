apiVersion: v1
kind: Namespace
metadata:
  name: laneyard
  labels:
    # The node plugin mounts folders of the host.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: laneyard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: laneyard-controller}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, create, patch, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # Its UID tells this cluster from others that use the same tenant.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: laneyard-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: laneyard-controller}
subjects: [{kind: ServiceAccount, name: controller, namespace: laneyard}]
---
# A role cannot tell one driver's slices from another's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: laneyard-own-slices}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: controller
      expression: request.userInfo.username == "system:serviceaccount:laneyard:controller"
  validations:
    - expression: >-
        (request.operation == "DELETE" ? oldObject : object).spec.driver == "laneyard"
      message: Laneyard's controller may change only its own slices
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: laneyard-own-slices}
spec: {policyName: laneyard-own-slices, validationActions: [Deny]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: node, namespace: laneyard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: laneyard-node}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: laneyard-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: laneyard-node}
subjects: [{kind: ServiceAccount, name: node, namespace: laneyard}]

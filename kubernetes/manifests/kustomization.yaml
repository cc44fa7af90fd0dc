apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [access.yaml, classes.yaml, driver.yaml]
# Say here where you have pushed the image.
images:
  - {name: laneyard-dra, newName: localhost/laneyard-dra, newTag: 0.1.0}

# A VM on the Provider, image and class that `drover up` creates.
apiVersion: infra.virtrigaud.io/v1beta1
kind: VirtualMachine
metadata:
  name: hello
spec:
  providerRef:
    name: local
  classRef:
    name: tiny
  imageRef:
    name: tiny
  powerState: "On"
  userData:
    cloudInit:
      # This runs once, at the first boot.
      inline: |
        #!/bin/sh
        echo "Hello from $(hostname), a VM on Linux $(uname -r)." >/root/greeting

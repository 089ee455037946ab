# An installer and a blank disk. First run: drover image import my.iso --name installer
# Then apply this, and see the screen with: drover vnc install
apiVersion: infra.virtrigaud.io/v1beta1
kind: VirtualMachine
metadata:
  name: install
spec:
  classRef: {name: medium}
  bootDisk: {sizeGiB: 64}
  cdroms:
    - name: installer
      imageRef: {name: installer}

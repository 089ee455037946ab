package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/drover-vm/drover/internal/qmp"
)

type guest struct{ *qmp.Client }

func (g *guest) run(command string, arguments object) error {
	return g.Call(context.Background(), command, arguments, nil)
}

func (g *guest) migrate(command, uri string) error {
	var state struct{ Status string }
	err := errors.Join(g.run("migrate-set-parameters", object{"max-bandwidth": 1 << 40}), g.run(command, object{"uri": uri}))
	for ; err == nil && state.Status != "completed"; time.Sleep(10 * time.Millisecond) {
		if err = g.Run(context.Background(), "query-migrate", &state); state.Status == "failed" {
			return errors.New("the snapshot has failed")
		}
	}
	return err
}

func (s *server) args() []string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	rate := regexp.MustCompile(`cpu MHz\s*: (\d+)\.(\d+)`).FindSubmatch(info)
	args := []string{
		"-nodefaults", "-action", "reboot=shutdown,shutdown=pause", "-S", "-display", "none", "-accel", "tcg", "-cpu", "qemu64,+arat", "-machine", "microvm", "-device", "i8042", "-serial", "stdio",
		"-smp", fmt.Sprint(s.Config["vcpu_count"]), "-m", fmt.Sprint(s.Config["mem_size_mib"]), "-qmp", "unix:qmp,server=on,wait=off",
		"-chardev", "socket,id=vsock,path=serial,server=on,wait=off", "-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=vsock,name=dev.drover.agent",
	}
	if _, err := os.Stat(fmt.Sprint(".", s.Boot["kernel_image_path"])); err == nil {
		args = append(args, "-kernel", fmt.Sprint(".", s.Boot["kernel_image_path"]), "-initrd", fmt.Sprint(".", s.Boot["initrd_path"]),
			"-append", fmt.Sprintf("%s mitigations=off reboot=t tsc_early_khz=%s%s", s.Boot["boot_args"], rate[1], rate[2]))
	}
	for i, drive := range s.Drives {
		args = append(args, "-drive", fmt.Sprintf("if=none,format=raw,file.locking=off,id=d%d,file.filename=.%s,readonly=%s", i, drive["path_on_host"], map[any]string{true: "on", false: "off"}[drive["is_read_only"]]),
			"-device", fmt.Sprint("virtio-blk-device,drive=d", i))
	}
	for i, nic := range s.NICs {
		args = append(args, "-netdev", fmt.Sprintf("tap,id=n%d,ifname=%s,script=no,downscript=no", i, nic["host_dev_name"]), "-device", fmt.Sprintf("virtio-net-device,netdev=n%d,mac=%s", i, nic["guest_mac"]))
	}
	return args
}

// start ends this process when the guest reboots. As on Firecracker, one that powers off leaves it running.
func (s *server) start(incoming string) error {
	cmd := exec.Command("/usr/bin/qemu-system-x86_64", s.args()...)
	if cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdin, os.Stdout, os.Stderr, (&syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}); incoming != "" {
		cmd.Args = append(cmd.Args, "-incoming", "defer")
	}
	go func() {
		runtime.LockOSThread()
		if err := cmd.Run(); err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}()
	conn, err := net.Dial("unix", "qmp")
	for ; err != nil; conn, err = net.Dial("unix", "qmp") {
		time.Sleep(5 * time.Millisecond)
	}
	s.guest = &guest{qmp.New(conn, func(event qmp.Event) {
		if event.Name == "SHUTDOWN" && strings.Contains(string(event.Data), "guest-reset") {
			os.Exit(0)
		}
	})}
	vsock, err := net.Listen("unix", fmt.Sprint(".", s.Vsock["uds_path"]))
	if err := errors.Join(err, s.guest.run("qmp_capabilities", object{})); err != nil {
		return err
	}
	go serveVsock(vsock)
	if incoming != "" {
		return s.guest.migrate("migrate-incoming", incoming)
	}
	return s.guest.run("cont", object{})
}

func serveVsock(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		in := bufio.NewReader(conn)
		line, _ := in.ReadString('\n')
		if port, err := net.Dial("unix", "serial"); err == nil && line == "CONNECT 1024\n" {
			fmt.Fprintln(conn, "OK 1073741824")
			go func() { _, _ = io.Copy(conn, port) }()
			_, _ = io.Copy(port, in)
			_ = port.Close()
		}
		_ = conn.Close()
	}
}

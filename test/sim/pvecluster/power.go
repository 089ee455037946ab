package pvecluster

import (
	"cmp"
	"maps"
	"strconv"
	"strings"
	"time"
)

// bootTime is how long a guest takes to start its agent, and haTime how long HA takes to act.
const bootTime, haTime = 30 * time.Millisecond, 40 * time.Millisecond

var powerRoutes = []route{
	{"GET " + onVM + "/status/current", "VM.Audit", func(c call) (any, error) {
		status := object{"status": "stopped", "qmpstatus": "stopped", "vmid": c.vm.id, "ha": object{"managed": flag(c.vm.ha)}}
		if c.vm.pid != 0 {
			status["status"], status["qmpstatus"], status["pid"], status["uptime"] = "running", c.vm.status(), c.vm.pid, int(time.Since(c.vm.started).Seconds())
			// These are made up, as nothing runs.
			maps.Copy(status, object{"cpu": 0.25, "cpus": 2, "mem": 64 << 20, "diskread": 4096, "diskwrite": 512, "netin": 100, "netout": 10})
		}
		return status, nil
	}},
	{"POST " + onVM + "/status/start", "VM.PowerMgmt", func(c call) (any, error) {
		return c.orQueue(job{kind: "qmstart", id: c.vm.id, on: c.vm, end: func(*task) error { return c.boot(c.vm) }})
	}},
	{"POST " + onVM + "/status/stop", "VM.PowerMgmt", func(c call) (any, error) {
		if busy := c.vm.busy; c.is("overrule-shutdown") && c.vm.ha {
			return nil, badParameter("overrule-shutdown", "Not applicable for HA resources.")
		} else if c.is("overrule-shutdown") && busy != nil && busy.kind == "qmshutdown" {
			busy.canceled, c.vm.busy = true, nil
		}
		return c.halting("qmstop")
	}},
	{"POST " + onVM + "/status/shutdown", "VM.PowerMgmt", func(c call) (any, error) { return c.halting("qmshutdown") }},
	{"POST " + onVM + "/status/resume", "VM.PowerMgmt", func(c call) (any, error) {
		return c.start(job{kind: "qmresume", id: c.vm.id, on: c.vm, end: func(*task) error {
			c.vm.paused = false
			return nil
		}})
	}},
	{"POST /cluster/ha/resources", "Sys.Console", func(c call) (any, error) { return nil, c.manage(c.form.Get("sid"), true) }},
	{"DELETE /cluster/ha/resources/{sid}", "Sys.Console", func(c call) (any, error) { return nil, c.manage(c.r.PathValue("sid"), false) }},
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

func (v *vm) status() string {
	if v.pid == 0 {
		return "stopped"
	} else if v.paused {
		return "paused"
	}
	return "running"
}

func (c call) halting(kind string) (any, error) {
	return c.orQueue(job{kind: kind, id: c.vm.id, on: c.vm, end: func(*task) error {
		c.halt(c.vm)
		return nil
	}})
}

// orQueue starts a job. For a VM that HA manages, its task only asks for one.
func (c call) orQueue(j job) (any, error) {
	if !c.vm.ha {
		return c.start(j)
	}
	return c.start(job{kind: "ha" + strings.TrimPrefix(j.kind, "qm"), id: j.id, end: func(*task) error {
		c.user = "root@pam"
		c.later(haTime, func() { _, _ = c.start(j) })
		return nil
	}})
}

// manage starts a VM that HA is given without being told to leave it off.
func (c call) manage(sid string, managed bool) error {
	id, _ := strconv.Atoi(strings.TrimPrefix(sid, "vm:"))
	v := c.vms[id]
	if v == nil || v.ha == managed {
		return said("no such resource '%s', or it is defined already", sid)
	}
	if v.ha = managed; managed && v.pid == 0 && cmp.Or(c.form.Get("state"), "started") == "started" {
		return c.boot(v)
	}
	return nil
}

func (c *Cluster) boot(v *vm) error {
	switch {
	case v.pid != 0:
		return said("VM %d already running", v.id)
	case v.config["template"] == "1":
		return said("you can't start a vm if it's a template")
	case v.config.number("sockets", 1)*v.config.number("cores", 1) > nodeCPUs:
		return said("MAX %d vcpus allowed per VM on this node", nodeCPUs)
	}
	for key, value := range v.config {
		if id := split(value)[""]; driveKey.MatchString(key) && id != "none" && c.volume(v.node, id) == nil {
			return said("volume '%s' does not exist", id)
		}
	}
	v.pid, v.started, v.silence, v.commands = c.next(), time.Now(), false, map[int]object{}
	return nil
}

func (c *Cluster) halt(v *vm) {
	for key, value := range v.pending {
		c.put(v, key, value)
	}
	v.pid, v.paused, v.pending = 0, false, config{}
}

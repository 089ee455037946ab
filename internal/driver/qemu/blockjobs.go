package qemu

import (
	"context"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/qmp"
)

type qemuJob struct {
	ID     string `json:"id"`
	Type   string `json:"type"`
	Status string `json:"status"`
	Error  string `json:"error"`
}

// jobs returns those whose IDs begin so.
func (run *instance) jobs(ctx context.Context, prefix string) (jobs []qemuJob, err error) {
	err = run.monitor.Run(ctx, "query-jobs", &jobs)
	return slices.DeleteFunc(jobs, func(j qemuJob) bool { return !strings.HasPrefix(j.ID, prefix) }), err
}

// endJobs waits until they have ended, and has QEMU forget them. failure is that of one of them.
func (run *instance) endJobs(ctx context.Context, prefix string, cancel bool) (failure, _ error) {
	err := poll(ctx, nil, func() (bool, error) {
		jobs, err := run.jobs(ctx, prefix)
		ended := true
		for _, job := range jobs {
			if job.Status != "concluded" {
				if ended = false; cancel {
					// This is refused for one that is ending.
					_ = run.monitor.Call(ctx, "job-cancel", object{"id": job.ID}, nil)
				}
				continue
			}
			if job.Error != "" {
				failure = &qmp.Refusal{Command: "block-" + job.Type, Desc: job.Error}
			}
			if err := run.monitor.Call(ctx, "job-dismiss", object{"id": job.ID}, nil); err != nil {
				return false, err
			}
		}
		return ended, err
	})
	return failure, err
}

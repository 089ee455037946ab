package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// meter shows how far something has come: as a bar on a terminal, and elsewhere as a line for each stage.
type meter struct {
	out   io.Writer
	name  string
	stage string
	// begin starts the bar, and is nil where there is no terminal.
	begin func()
	bars  *mpb.Progress
	bar   *mpb.Bar
	words atomic.Value
}

func (a *app) newMeter(name string) *meter {
	m := &meter{out: a.err, name: name}
	if _, isTerminal := terminal(a.err); isTerminal {
		m.begin = sync.OnceFunc(func() {
			m.bars = mpb.New(mpb.WithOutput(a.err), mpb.WithWidth(30))
			m.bar = m.bars.AddBar(0, mpb.PrependDecorators(decor.Name(name+" ")),
				mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return m.words.Load().(string) })))
		})
	}
	return m
}

func (m *meter) show(stage string, progress *api.ImageImportProgress) {
	if m.begin == nil || progress == nil {
		if stage != m.stage && m.bar == nil {
			fmt.Fprintf(m.out, "%s: %s\n", m.name, printable(stage))
		}
		m.stage = stage
		return
	}
	verb, _, _ := strings.Cut(stage, " ")
	m.words.Store(verb + " " + describeProgress(progress))
	m.begin()
	m.bar.SetTotal(progress.TotalBytes, false)
	m.bar.SetCurrent(progress.TransferredBytes)
}

func (m *meter) close() {
	if m.bar != nil {
		m.bar.Abort(true)
		m.bars.Wait()
	}
}

func inBytes(n int64) string {
	return strings.Replace(fmt.Sprintf("% .1f", decor.SizeB1024(n)), ".0 b", " B", 1)
}

func describeProgress(p *api.ImageImportProgress) string {
	text := inBytes(p.TransferredBytes)
	if p.TotalBytes > 0 {
		text = fmt.Sprintf("%d%% of %s", p.Percentage, inBytes(p.TotalBytes))
	}
	if p.TotalBytes == 0 || p.TransferredBytes < p.TotalBytes && p.TransferRate > 0 {
		text += ", " + inBytes(p.TransferRate) + "/s"
	}
	if p.ETA != nil && p.ETA.Duration > 0 {
		text += ", " + p.ETA.Duration.String() + " left"
	}
	return text
}

// metered shows how much of a file has been read.
type metered struct {
	file  io.Reader
	meter *meter
	stage string
	start time.Time
	seen  api.ImageImportProgress
}

func (m *meter) reading(file io.Reader, stage string, size int64) io.Reader {
	return &metered{file: file, meter: m, stage: stage, start: time.Now(), seen: api.ImageImportProgress{TotalBytes: max(size, 1)}}
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.file.Read(p)
	seen := &m.seen
	seen.TransferredBytes += int64(n)
	if percentage := int32(100 * seen.TransferredBytes / seen.TotalBytes); percentage > seen.Percentage {
		seen.Percentage, seen.TransferRate = percentage, int64(float64(seen.TransferredBytes)/time.Since(m.start).Seconds())
		seen.ETA = &metav1.Duration{Duration: time.Duration((seen.TotalBytes-seen.TransferredBytes)/max(seen.TransferRate, 1)) * time.Second}
		m.meter.show(m.stage, seen)
	}
	return n, err
}

func isPrepared(image *api.VMImage) bool { return image.Status.Ready }

// awaitImage follows an image until it has got where it should, or has failed. prepare.timeout bounds that.
func (s *session) awaitImage(ctx context.Context, image *api.VMImage, reached func(*api.VMImage) bool) (*api.VMImage, error) {
	return track(ctx, s, image.Name, image, &api.VMImageList{}, func(image *api.VMImage, m *meter) (bool, error) {
		switch ready := meta.FindStatusCondition(image.Status.Conditions, api.ConditionReady); {
		case ready == nil || image.Status.ObservedGeneration != image.Generation:
		case reached(image):
			return true, nil
		case image.Status.Phase == api.ImagePhaseFailed:
			return false, errors.New(ready.Message)
		default:
			m.show(ready.Message, image.Status.ImportProgress)
		}
		return false, nil
	})
}

// track shows each version of an object to judge, with a meter under this name, until that is done or fails. It returns
// the object as last seen. empty is a list of its kind.
func track[T client.Object](ctx context.Context, s *session, name string, obj T, empty client.ObjectList, judge func(T, *meter) (bool, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	versions, ended := make(chan T), make(chan error, 1)
	go func(obj T) { ended <- follow(ctx, s, obj, empty, versions) }(obj)
	m := s.newMeter(name)
	defer m.close()
	for {
		done, err := judge(obj, m)
		if !done && err == nil {
			select {
			case obj = <-versions:
				continue
			case err = <-ended:
				err = cmp.Or(context.Cause(ctx), err)
			}
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
		return obj, err
	}
}

// within bounds a wait for work that goes on without the command.
func (p patience) within(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("gave up waiting after %s; the work goes on", p.timeout))
}

// obstacle returns the message of a Ready condition that is neither true nor merely waiting.
func obstacle(obj client.Object, conditions []metav1.Condition) error {
	ready := meta.FindStatusCondition(conditions, api.ConditionReady)
	if ready == nil || ready.ObservedGeneration != obj.GetGeneration() || ready.Reason == api.ConditionReady || ready.Reason == api.ReasonWaiting {
		return nil
	}
	return errors.New(ready.Message)
}

// tellOfHints says on standard error what an object has done without.
func (s *session) tellOfHints(name string, conditions []metav1.Condition) {
	if hints := meta.FindStatusCondition(conditions, api.ConditionHintsIgnored); hints != nil {
		fmt.Fprintf(s.err, "%s: warning: %s\n", name, printable(hints.Message))
	}
}

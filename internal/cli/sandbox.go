package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/dial"
)

func (a *app) sandboxCommand() *cobra.Command {
	exec, cp := a.execCommand(), a.copyCommand()
	exec.Short, exec.Example = "Run a command in a sandbox", "  drover sandbox exec box -- uname -a\n  drover sandbox exec -t box -- sh"
	exec.Long = "Run a command as a container's user. No shell reads the words. The exit code is the command's, or 255 if it is not known."
	exec.Flag("tty").Usage, cp.Example = "run it on a terminal, with standard input", "  drover sandbox cp src box:/app"
	logs := a.sandboxLogsCommand()
	for _, cmd := range []*cobra.Command{exec, cp, logs} {
		cmd.Flags().StringVarP(&a.container, "container", "c", "", "the container (default: the first)")
	}
	cmd := group("sandbox", "Run untrusted code in microVMs", a.sandboxRunCommand(), a.sandboxCreateCommand(), exec, cp, logs,
		a.sandboxForkCommand(), a.sandboxListCommand(), a.sandboxDeleteCommand(), a.sandboxAccessCommand())
	cmd.PersistentPreRun = func(*cobra.Command, []string) { a.inSandbox = true }
	return cmd
}

// shaping describes the one container of a Blueprint.
type shaping struct {
	image, memory, cpus string
	env                 []string
}

func (sh *shaping) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&sh.image, "image", sandbox.Tiny, "an OCI image, or the built-in tiny")
	cmd.Flags().StringVar(&sh.memory, "memory", "", "most memory, such as 512Mi (default: 160Mi)")
	cmd.Flags().StringVar(&sh.cpus, "cpus", "", "most CPUs, such as 2 or 500m (default: 1)")
	cmd.Flags().StringArrayVarP(&sh.env, "env", "e", nil, "NAME=VALUE")
}

// blueprint has its container wait, whatever the image would run.
func (sh *shaping) blueprint() (b agents.Blueprint, err error) {
	c := corev1.Container{Name: "main", Image: sh.image, Command: []string{"/bin/sh", "-c", "trap exit TERM; sleep 2147483647 & wait"}}
	c.Resources.Limits = corev1.ResourceList{}
	for name, text := range map[corev1.ResourceName]string{corev1.ResourceMemory: sh.memory, corev1.ResourceCPU: sh.cpus} {
		if amount, err := resource.ParseQuantity(text); err == nil {
			c.Resources.Limits[name] = amount
		} else if text != "" {
			return b, fmt.Errorf("%q is no amount of %s", text, name)
		}
	}
	for _, entry := range sh.env {
		name, value, _ := strings.Cut(entry, "=")
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: strings.ReplaceAll(value, "$", "$$")})
	}
	b.PodTemplate.Spec.Raw, err = json.Marshal(corev1.PodSpec{Containers: []corev1.Container{c}})
	return b, err
}

// obtaining makes a Sandbox, or leases a member of a pool.
type obtaining struct {
	shaping

	pool   string
	term   time.Duration
	direct bool
	p      patience
}

func (o *obtaining) addTo(cmd *cobra.Command) {
	o.shaping.addTo(cmd)
	cmd.Flags().StringVar(&o.pool, "pool", "", "lease a member of this pool")
	cmd.Flags().DurationVar(&o.term, "for", 0, "when it ends by itself (default: a lease or a run after 1h, and any other never)")
	cmd.Flags().BoolVar(&o.direct, "direct", false, "with --pool: ask the nodes themselves, with the kubeconfig's bearer token")
	for _, flag := range []string{"image", "memory", "cpus", "env"} {
		cmd.MarkFlagsMutuallyExclusive("pool", flag)
	}
	o.p.addTimeoutTo(cmd)
}

func termOf(term time.Duration) (l gateway.Lease) {
	l.Spec.Seconds = int((term + time.Second - 1).Seconds())
	return l
}

// obtain returns the name of one that is ready. It leaves none behind that is not.
func (o *obtaining) obtain(ctx context.Context, s *session, name string) (string, error) {
	ctx, cancel := o.p.within(ctx)
	defer cancel()
	if o.pool != "" {
		return o.lease(ctx, s)
	}
	object := &agents.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name, GenerateName: "sandbox-"}}
	blueprint, err := o.blueprint()
	if object.Spec.Blueprint = blueprint; o.term > 0 {
		object.Spec.ShutdownTime, object.Spec.ShutdownPolicy = new(metav1.NewTime(time.Now().Add(o.term+time.Second))), "Delete"
	}
	if err == nil {
		err = s.client.Create(ctx, object)
	}
	if err != nil {
		return "", err
	} else if err = s.awaitSandbox(ctx, object, true); err != nil {
		return "", errors.Join(err, client.IgnoreNotFound(s.client.Delete(context.WithoutCancel(ctx), object)))
	}
	return object.Name, nil
}

// awaitsNode gives a node that has just started the time to announce itself.
func awaitsNode(ready *metav1.Condition) bool {
	return strings.HasPrefix(ready.Message, "no node for sandboxes") && time.Since(ready.LastTransitionTime.Time) < 20*time.Second
}

// awaitSandbox fails at the first trouble. Unless it is to be ready, a microVM will do.
func (s *session) awaitSandbox(ctx context.Context, object *agents.Sandbox, ready bool) error {
	_, err := track(ctx, s, object.Name, object, &agents.SandboxList{}, func(object *agents.Sandbox, _ *meter) (bool, error) {
		switch now := meta.FindStatusCondition(object.Status.Conditions, agents.ConditionReady); {
		case now == nil || strings.HasSuffix(now.Message, sandbox.Underway) || awaitsNode(now):
			return false, nil
		case now.Status == metav1.ConditionTrue || !ready && len(object.Status.PodIPs) > 0:
			return true, nil
		default:
			return false, errors.New(now.Message)
		}
	})
	return err
}

// lease waits for a pool that is being refilled.
func (o *obtaining) lease(ctx context.Context, s *session) (string, error) {
	asked, given := termOf(o.term), gateway.Lease{}
	for asked.Spec.Pool = o.pool; ; time.Sleep(knockPause) {
		var err error
		if o.direct {
			given.Name, err = o.leaseDirectly(ctx, s, sandbox.Term{Seconds: asked.Spec.Seconds})
		} else {
			err = s.post(ctx, gateway.LeasesPath(s.namespace), asked, &given)
		}
		if !apierrors.IsServiceUnavailable(err) {
			return given.Name, err
		}
		pool := &ext.SandboxWarmPool{}
		if err := s.client.Get(ctx, s.key(o.pool), pool); err != nil {
			return "", err
		} else if ready := meta.FindStatusCondition(pool.Status.Conditions, agents.ConditionReady); ready != nil && !isFilling(ready) {
			return "", fmt.Errorf("the pool %s has no sandbox ready: %s", o.pool, ready.Message)
		} else if *cmp.Or(pool.Spec.Replicas, new(int32(1))) == 0 {
			return "", fmt.Errorf("the pool %s has no members; see: drover pool scale", o.pool)
		}
	}
}

func (o *obtaining) leaseDirectly(ctx context.Context, s *session, term sandbox.Term) (string, error) {
	var inventories ext.NodeInventoryList
	if s.config.BearerToken == "" {
		return "", errors.New("--direct needs a kubeconfig with a bearer token")
	} else if err := s.client.List(ctx, &inventories); err != nil {
		return "", err
	}
	spares := map[*dial.Node]int{}
	for i := range inventories.Items {
		// An inventory may be too old to have the pool.
		n := dial.New(&inventories.Items[i], nil, s.config.BearerToken)
		spares[n] = 0
		for _, pool := range inventories.Items[i].Pools {
			if pool.Pool == s.key(o.pool).String() {
				spares[n] = pool.Warm
			}
		}
	}
	grant, err := dial.Pick(spares, func(n *dial.Node) (sandbox.Grant, error) { return n.Lease(ctx, s.key(o.pool), term) })
	if errors.Is(err, dial.ErrEmpty) {
		err = apierrors.NewServiceUnavailable(err.Error())
	}
	return grant.Name, err
}

func (a *app) sandboxRunCommand() *cobra.Command {
	var (
		o                     obtaining
		withInput, onTerminal bool
	)
	cmd := &cobra.Command{
		Use: "run [--image I|--pool P] -- COMMAND [ARG...]", Short: "Run one command in a new sandbox, and destroy that", Args: names(1, -1),
		Example: "  drover sandbox run -- uname -a\n  drover sandbox run -i --image python:3.13-slim -- python <script.py",
	}
	cmd.RunE = a.withExitCode(func(ctx context.Context, s *session, args []string) (err error) {
		o.term = cmp.Or(o.term, time.Hour)
		name, err := o.obtain(ctx, s, "")
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, s.deleteSandbox(context.WithoutCancel(ctx), name, false)) }()
		return s.execAsAsked(ctx, o.p, name, args, withInput, onTerminal)
	})
	o.addTo(cmd)
	cmd.Flags().BoolVarP(&withInput, "stdin", "i", false, "give the command standard input")
	cmd.Flags().BoolVarP(&onTerminal, "tty", "t", false, "run it on a terminal, with standard input")
	return cmd
}

func (a *app) sandboxCreateCommand() *cobra.Command {
	var o obtaining
	cmd := &cobra.Command{Use: "create [NAME] [--image I|--pool P]", Short: "Make a sandbox, and print its name once it is ready", Args: names(0, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		if len(args) > 0 && o.pool != "" {
			return errors.New("a member of a pool has its name already")
		}
		name, err := o.obtain(ctx, s, strings.Join(args, ""))
		if err == nil {
			_, err = fmt.Fprintln(s.out, name)
		}
		return err
	})
	o.addTo(cmd)
	return cmd
}

func (a *app) sandboxForkCommand() *cobra.Command {
	var term time.Duration
	cmd := &cobra.Command{Use: "fork NAME", Short: "Lease a copy of a sandbox with its processes and files, and print its name", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		var given gateway.Lease
		err := s.post(ctx, gateway.SandboxPath(s.namespace, args[0], gateway.Fork), termOf(term), &given)
		if err == nil {
			_, err = fmt.Fprintln(s.out, given.Name)
		}
		return err
	})
	cmd.Flags().DurationVar(&term, "for", time.Hour, "when it ends by itself")
	return cmd
}

// deleteSandbox deletes the claim of one that has one, which would make another.
func (s *session) deleteSandbox(ctx context.Context, name string, wait bool) error {
	object := &agents.Sandbox{}
	if err := s.client.Get(ctx, s.key(name), object); apierrors.IsNotFound(err) {
		_, err := s.ask(ctx, http.MethodDelete, gateway.LeasesPath(s.namespace)+"/"+name, nil)
		return err
	} else if err != nil {
		return err
	}
	if owner := metav1.GetControllerOf(object); owner != nil && owner.Kind == "SandboxClaim" {
		claim := &ext.SandboxClaim{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: owner.Name}}
		if err := s.client.Delete(ctx, claim, client.Preconditions{UID: &owner.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if err := s.client.Delete(ctx, object, client.Preconditions{UID: &object.UID}); err != nil || !wait {
		return client.IgnoreNotFound(err)
	}
	if _, err := track(ctx, s, name, object, &agents.SandboxList{}, func(*agents.Sandbox, *meter) (bool, error) { return false, nil }); !errors.Is(err, errGone) {
		return err
	}
	return nil
}

func (a *app) sandboxDeleteCommand() *cobra.Command {
	var p patience
	cmd := &cobra.Command{Use: "delete NAME...", Short: "Destroy sandboxes, with their volumes and claims", Args: names(1, -1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) (err error) {
		ctx, cancel := p.within(ctx)
		defer cancel()
		for _, name := range args {
			err = errors.Join(err, s.deleteSandbox(ctx, name, !p.noWait))
		}
		return err
	})
	p.addTo(cmd)
	return cmd
}

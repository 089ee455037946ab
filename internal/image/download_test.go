package image_test

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/util/cert"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// site is a server on the loopback that remembers its requests.
type site struct {
	*httptest.Server

	mu   sync.Mutex
	seen []*http.Request
}

// unstarted hands serve the number of each request, from 0.
func unstarted(t *testing.T, serve func(int, http.ResponseWriter, *http.Request)) *site {
	s := &site{}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		n := len(s.seen)
		s.seen = append(s.seen, r)
		s.mu.Unlock()
		serve(n, w, r)
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(s.Close)
	return s
}

func serving(t *testing.T, serve func(int, http.ResponseWriter, *http.Request)) *site {
	s := unstarted(t, serve)
	s.Start()
	return s
}

// headers returns one header of each request so far.
func (s *site) headers(name string) (values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.seen {
		values = append(values, r.Header.Get(name))
	}
	return values
}

func (s *site) requests() int { return len(s.headers("")) }

func send(w http.ResponseWriter, r *http.Request, data []byte) {
	w.Header().Set("ETag", `"`+sha(data)+`"`)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

func sendContent(_ int, w http.ResponseWriter, r *http.Request) { send(w, r, content) }

// faltering calls then in place of sending more than left bytes.
type faltering struct {
	http.ResponseWriter

	left int
	then func()
}

func (f *faltering) Write(p []byte) (int, error) {
	if f.left == 0 {
		f.ResponseWriter.(http.Flusher).Flush()
		f.then()
	}
	f.left -= len(p)
	return f.ResponseWriter.Write(p)
}

func breaking(w http.ResponseWriter, after int) http.ResponseWriter {
	return &faltering{w, after, func() { panic(http.ErrAbortHandler) }}
}

func download(address string) *driverv1.Image {
	return named(&driverv1.Image{Source: &driverv1.Image_Download{Download: &driverv1.ImageDownload{Url: address}}, HostAccess: true})
}

func TestOneDownloadServesAllWhoWaitAndShowsItsProgress(t *testing.T) {
	r, gate := newRig(t), make(chan struct{})
	s := serving(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		send(&faltering{w, 1 << 20, func() { <-gate }}, r, content)
	})
	i := download(s.URL + "/disk?signature=hunter2")
	check.Eventually(t, "the first MiB", func() (bool, any) {
		state := check.Must(r.PrepareImage(t.Context(), i))(t)
		return state.GetProgress().GetTransferredBytes() == 1<<20, state
	})
	r.clock.SetTime(r.clock.Now().Add(2 * time.Second))
	for range 50 {
		state := check.Must(r.PrepareImage(t.Context(), i))(t)
		check.Equal(t, state.GetActivity(), "downloading "+s.URL+"/disk")
		check.Equal(t, state.GetProgress().GetTotalBytes(), uint64(len(content)))
		check.Equal(t, state.GetProgress().GetBytesPerSecond(), 1<<19)
	}
	close(gate)
	r.gives(i, content)
	r.Close()
	r.open()
	r.gives(i, content)
	check.Equal(t, s.requests(), 1)
}

func TestABrokenDownloadIsResumed(t *testing.T) {
	r := newRig(t)
	s := serving(t, func(_ int, w http.ResponseWriter, r *http.Request) { send(breaking(w, 1<<20), r, content) })
	i := download(s.URL)
	i.Policy.Retries = 1
	r.gives(i, content)
	check.Equal(t, s.headers("Range"), []string{"", "bytes=1048576-", "bytes=2097152-", "bytes=3145728-"})

	i = download(s.URL)
	r.refuses(i, driver.ErrUnavailable, "broke after 1048576 bytes", "prepare.retries")
}

func TestTwoVersionsAreNeverJoined(t *testing.T) {
	changed := bytes.Clone(content)
	changed[2000]++
	for name, then := range map[string]func(http.ResponseWriter, *http.Request){
		"new content": func(w http.ResponseWriter, r *http.Request) { send(w, r, changed) },
		"no ranges":   func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(changed) },
	} {
		t.Run(name, func(t *testing.T) {
			s := serving(t, func(n int, w http.ResponseWriter, r *http.Request) {
				if n == 0 {
					send(breaking(w, 1<<20), r, content)
				}
				then(w, r)
			})
			i := download(s.URL)
			i.Policy.Retries = 1
			newRig(t).gives(i, changed)
		})
	}
}

func TestOnlyAFailureThatMayPassIsRetried(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		code, requests int
		kind           error
		fix            string
	}{{404, 1, driver.ErrInvalid, "check the address"}, {403, 1, driver.ErrInvalid, "check the login"}, {503, 3, driver.ErrUnavailable, "prepare.retries"}} {
		s := serving(t, func(n int, w http.ResponseWriter, r *http.Request) {
			if n < c.requests {
				http.Error(w, "hunter2", c.code)
			} else {
				send(w, r, content)
			}
		})
		i := download(strings.Replace(s.URL, "//", "//me:hunter2@", 1) + "?token=hunter2")
		i.Policy.Retries = 2
		for range 2 {
			r.refuses(i, c.kind, fmt.Sprint(c.code), c.fix)
		}
		check.That(t, !strings.Contains(check.Err(r.prepare(i)).Error(), "hunter2"), "the error shows a secret")
		check.Equal(t, s.requests(), c.requests)

		if c.code == 503 {
			r.clock.SetTime(r.clock.Now().Add(time.Hour))
		} else {
			i = proto.CloneOf(i)
			i.Policy.Revision = "edited"
		}
		r.gives(i, content)
	}
}

func TestADownloadEndsAtItsTimeoutOrWithItsObject(t *testing.T) {
	r := newRig(t)
	s := serving(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		send(&faltering{w, 1 << 20, func() { <-r.Context().Done() }}, r, content)
	})
	whole, part, dropped := download(s.URL), download(s.URL), download(s.URL)
	whole.Policy.TimeoutMs, part.Policy.DownloadTimeoutMs = 50, 50
	r.refuses(whole, driver.ErrUnavailable, "50ms that prepare.timeout allows")
	r.refuses(part, driver.ErrUnavailable, "50ms that source.http.timeout allows")

	scratch := func(want int) {
		check.Eventually(t, "the partial file", func() (bool, any) { return len(host.Files(t, r.path("data/scratch"))) == want, nil })
	}
	check.Must(r.PrepareImage(t.Context(), dropped))(t)
	scratch(1)
	check.OK(t, r.ReleaseImages(t.Context(), []*driverv1.ImageRef{dropped.GetRef()}))
	check.Eventually(t, "the clean-up", func() (bool, any) { return len(host.Entries(t, r.path("data/scratch"))) == 0, nil })
}

func TestALoginGoesOnlyToItsOwnServer(t *testing.T) {
	r, mirror := newRig(t), serving(t, sendContent)
	s := serving(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer token" || r.Header.Get("X-Key") != "key" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.Redirect(w, r, mirror.URL, http.StatusFound)
	})
	i := download(s.URL + "?signature=x")
	i.Checksum, i.Login = sha(content), &driverv1.ImageLogin{Headers: map[string]string{"Authorization": "Bearer token", "X-Key": "key"}}
	r.gives(i, content)
	for _, name := range []string{"Authorization", "X-Key", "Referer"} {
		check.Equal(t, mirror.headers(name), []string{""})
	}

	// Another namespace has the same URL and checksum, and no login.
	stranger := proto.CloneOf(i)
	stranger.Ref.Namespace, stranger.Login = "b", nil
	r.refuses(stranger, driver.ErrInvalid, "401")
}

func TestTLSAndAClientCertificate(t *testing.T) {
	r, plain := newRig(t), serving(t, sendContent)
	certificate, key, err := cert.GenerateSelfSignedCertKey("client", nil, nil)
	check.OK(t, err)
	s := unstarted(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/plain":
			http.Redirect(w, r, plain.URL, http.StatusFound)
		case len(r.TLS.PeerCertificates) == 0:
			w.WriteHeader(http.StatusForbidden)
		default:
			send(w, r, content)
		}
	})
	s.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	s.StartTLS()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
	with := func(path, checksum string, login *driverv1.ImageLogin) *driverv1.Image {
		i := download(s.URL + path)
		i.Checksum, i.Login = checksum, login
		return i
	}
	r.refuses(with("/", "", nil), driver.ErrInvalid, "certificate")
	r.refuses(with("/", "", &driverv1.ImageLogin{Ca: ca}), driver.ErrInvalid, "403")
	r.gives(with("/", "", &driverv1.ImageLogin{Ca: crlf(ca), ClientCertificate: crlf(certificate), ClientKey: key}), content)
	r.refuses(with("/plain", "", &driverv1.ImageLogin{Ca: ca}), driver.ErrInvalid, "without a checksum")
	r.gives(with("/plain", sha(content), &driverv1.ImageLogin{Ca: ca}), content)
}

func TestOnlyTheHomeNamespaceReachesTheLoopback(t *testing.T) {
	r, s := newRig(t), serving(t, sendContent)
	for _, i := range []*driverv1.Image{
		download(s.URL), download(strings.Replace(s.URL, "127.0.0.1", "localhost", 1)), fromRegistry(strings.TrimPrefix(s.URL, "http://") + "/disk"),
	} {
		i.HostAccess = false
		r.refuses(i, driver.ErrInvalid, "Drover's own host")
	}
	check.Equal(t, s.requests(), 0)
}

func TestThePublishersChecksumFileIsObeyed(t *testing.T) {
	r := newRig(t)
	s := serving(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/SUMS" {
			fmt.Fprintf(w, "%s *good.img\n%s *bad.img\n", sha(content)[7:], sha(other)[7:])
		} else {
			send(w, r, content)
		}
	})
	listed := func(name string) *driverv1.Image {
		i := download(s.URL + "/" + name)
		i.GetDownload().ChecksumListUrl = s.URL + "/SUMS"
		return i
	}
	r.gives(listed("good.img"), content)
	r.refuses(listed("bad.img"), driver.ErrInvalid, "checksum")
	r.refuses(listed("other.img"), driver.ErrInvalid, "does not list other.img")
}

func TestThePolicySaysWhenToDownload(t *testing.T) {
	r := newRig(t)
	s := serving(t, func(n int, w http.ResponseWriter, r *http.Request) {
		send(w, r, [][]byte{content, content, other, other}[n])
	})
	i := download(s.URL)
	with := func(policy *driverv1.ImagePolicy) *driverv1.Image {
		edited := proto.CloneOf(i)
		edited.Policy = policy
		return edited
	}
	r.refuses(with(&driverv1.ImagePolicy{Offline: true}), driver.ErrNotFound, "has not been downloaded")
	r.gives(i, content)
	r.gives(with(&driverv1.ImagePolicy{Offline: true}), content)
	r.gives(with(&driverv1.ImagePolicy{Revision: "2"}), content)
	check.Equal(t, s.requests(), 1)
	for range 2 {
		r.gives(with(&driverv1.ImagePolicy{Revision: "3", Force: true}), content)
	}
	check.Equal(t, s.requests(), 2)
	r.gives(with(&driverv1.ImagePolicy{Revision: "4", Force: true, OnlyIfChanged: true}), other)

	// This answer has the same tag, and a body that could not be imported.
	same := serving(t, func(n int, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("ETag", `"same"`)
		_, _ = w.Write([][]byte{content, nil}[n])
	})
	i = download(same.URL)
	r.gives(i, content)
	r.gives(with(&driverv1.ImagePolicy{Revision: "2", Force: true, OnlyIfChanged: true}), content)
	check.Equal(t, same.requests(), 2)
}

func TestADescriptorsFilesAndAMissingFileAreDownloaded(t *testing.T) {
	r := newRig(t)
	r.converted("a disk.vmdk", "vmdk")
	r.write("open/vm.ovf", ovf("a disk.vmdk"))
	files := http.StripPrefix("/vm", http.FileServer(http.Dir(r.path("open"))))
	s := serving(t, func(_ int, w http.ResponseWriter, r *http.Request) { files.ServeHTTP(w, r) })
	i := file("absent", "ovf")
	i.HostAccess, i.GetFile().FallbackUrl = true, s.URL+"/vm/vm.ovf"
	r.gives(i, content)
	i = download(s.URL + "/vm/vm.ovf")
	i.Checksum = sha(r.read("open/vm.ovf"))
	r.refuses(i, driver.ErrInvalid, "does not cover the disk")
}

func TestAnEditThatIsTakenBackCostsNoImage(t *testing.T) {
	r, ended := newRig(t), make(chan struct{})
	s := serving(t, func(_ int, _ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		close(ended)
	})
	i, edited := upload(sha(content)), download(s.URL)
	edited.Ref = i.GetRef()
	check.OK(t, r.UploadImage(t.Context(), i, bytes.NewReader(content)))
	check.Must(r.PrepareImage(t.Context(), edited))(t)
	check.Eventually(t, "the download", func() (bool, any) { return s.requests() > 0, nil })
	r.gives(i, content)
	<-ended
}

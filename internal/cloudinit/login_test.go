package cloudinit_test

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/test/check"
)

func TestAnIgnitionConfigTravelsAsItIsBesideOurs(t *testing.T) {
	const users = "{ \"ignition\": {\"version\": \"3.4.0\"},\r\n \"unknown\": 1.50 }"
	check.OK(t, cloudinit.CheckIgnition([]byte(users)))
	check.Fails(t, cloudinit.CheckIgnition([]byte("variant: flatcar")), "butane")

	type source struct{ Source string }
	var got struct {
		Ignition struct{ Config struct{ Merge []source } }
		Passwd   struct {
			Users []struct{ SSHAuthorizedKeys []string }
		}
		Storage struct{ Files []struct{ Contents source } }
	}
	check.OK(t, json.Unmarshal(check.Must(cloudinit.Ignition("web", cloudinit.Login{AuthorizedKey: "key"}, nil, []byte(users)))(t), &got))
	text := func(s source) string {
		return string(check.Must(base64.StdEncoding.DecodeString(strings.TrimPrefix(s.Source, "data:;base64,")))(t))
	}
	check.Equal(t, text(got.Ignition.Config.Merge[0]), users)
	check.Equal(t, text(got.Storage.Files[0].Contents), "web\n")
	check.Equal(t, got.Passwd.Users[0].SSHAuthorizedKeys, []string{"key"})
}

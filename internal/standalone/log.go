package standalone

import (
	"io"
	"os"
	"runtime/debug"

	"gopkg.in/natefinch/lumberjack.v2"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/drover-vm/drover/internal/datadir"
)

// openLog sends all that the embedded programs say, and any panic, to a file of bounded size.
func openLog(dir datadir.Dir) (io.Writer, error) {
	f, err := os.OpenFile(dir.Log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := debug.SetCrashOutput(f, debug.CrashOptions{}); err != nil {
		return nil, err
	}
	out := &lumberjack.Logger{Filename: dir.Log(), MaxSize: 20, MaxBackups: 2}
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(out)))
	klog.SetLogger(logger)
	log.SetLogger(logger)
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	return out, nil
}

package status

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"image/color"
	"image/png"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/observe/internal/rig"
	"github.com/tierlock/tierlock/tiered"
)

var update = flag.Bool("update", false, "replace the screenshot in the docs")

const markup = `<img src=/x onerror="document.title='run'">`

// busyPage returns the page after five simulated minutes of a shop, whose last
// two are a rush.
func busyPage(t *testing.T) (page *httptest.ResponseRecorder) {
	t.Helper()
	bubble(t, func(t *testing.T, n node) {
		random := rand.New(rand.NewPCG(1, 2))
		upTo := func(d time.Duration) time.Duration { return d/2 + time.Duration(random.Int64N(int64(d/2))) }
		for i := range periods {
			rush := 1 + i/36*3
			rig.HoldFor(t, n.rival, "account:7", upTo(time.Duration(rush)*20*time.Millisecond))
			n.queue("account:7", 2*rush)
			n.Report(t.Context(), tiered.Event{Kind: tiered.EventCommit, Duration: upTo(12 * time.Millisecond)})
			if i == periods-8 {
				rig.Hold(t, n.Pipeline, "job:settlement")
			}
			time.Sleep(period)
		}
		for i, key := range []string{"order:1042", markup, "stock:\xff\n"} {
			rig.Hold(t, n.Pipeline, key)
			n.queue(key, 9-4*i)
			time.Sleep(upTo(400 * time.Millisecond))
		}
		rig.Hold(t, n.rival, "account:7")
		n.queue("account:7", 40)
		synctest.Wait()
		page = n.request(http.MethodGet, "/", "text/html")
	})
	return page
}

// browse returns the document that Chromium builds at url, and a PNG of it.
func browse(t *testing.T, url string) (dom string, screenshot []byte) {
	t.Helper()
	if _, err := exec.LookPath("chromium"); err != nil {
		t.Skip("chromium is not installed")
	}
	// Not t.TempDir: the browser's children may write to it a moment after it has ended.
	dir, err := os.MkdirTemp("", "chromium")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "page.png")
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + filepath.Join(dir, "profile"),
		"--hide-scrollbars", "--window-size=1100,910", "--screenshot=" + file, "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // It does not start as root otherwise.
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "chromium", append(args, url)...)
	var log bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &log, time.Minute
	out, err := cmd.Output()
	require.NoError(t, err, "%s", &log)
	screenshot, err = os.ReadFile(file)
	require.NoError(t, err, "%s", &log)
	return string(out), screenshot
}

func TestThePageInABrowser(t *testing.T) {
	page := busyPage(t)
	var others atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			others.Add(1)
		}
		maps.Copy(w.Header(), page.Header())
		fmt.Fprint(w, page.Body)
	}))
	defer server.Close()
	dom, screenshot := browse(t, server.URL)

	assert.Contains(t, dom, `<code>&lt;img src=/x onerror="document.title='run'"&gt;</code>`)
	assert.Contains(t, dom, `<code>"stock:\xff\n"</code>`)
	assert.NotRegexp(t, `<img|<script|https?:|url\(`, dom)
	assert.Zero(t, others.Load(), "requests beside the page's")
	assert.Regexp(t, `(?s)account:7.*>40<.*order:1042.*job:settlement`, dom)

	// The bars have their colour only if the style sheet was allowed and the charts were drawn.
	picture, err := png.Decode(bytes.NewReader(screenshot))
	require.NoError(t, err)
	light, dark, bars := color.RGBA{0x2f, 0x6f, 0xde, 0xff}, color.RGBA{0x6b, 0xa1, 0xff, 0xff}, 0
	for y := range picture.Bounds().Dy() / 3 {
		for x := range picture.Bounds().Dx() {
			if c := color.RGBAModel.Convert(picture.At(x, y)); c == light || c == dark {
				bars++
			}
		}
	}
	assert.Greater(t, bars, 2000)

	if *update {
		require.NoError(t, os.WriteFile("../../docs/status.png", screenshot, 0o600))
	}
}

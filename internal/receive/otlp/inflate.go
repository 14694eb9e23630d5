package otlp

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/steplens/steplens/internal/record"
)

// inflater decompresses a body into buffers that are charged to the request's lease.
type inflater func(body []byte, held *lease) ([]byte, error)

const encodings = "gzip,deflate,zstd"

// inflaterFor returns nil for a body that is not compressed.
func inflaterFor(encoding string) (inflater, error) {
	switch strings.ToLower(encoding) {
	case "", "identity", "none":
		return nil, nil
	case "gzip", "x-gzip":
		return inflateGzip, nil
	case "deflate", "zlib":
		return inflateDeflate, nil
	case "zstd":
		return inflateZstd, nil
	}
	return nil, refuse(unsupported, "the compression %.40q is not supported: use gzip, deflate, zstd or none", encoding)
}

var gzipReaders, zstdReaders sync.Pool

func inflateGzip(body []byte, held *lease) ([]byte, error) {
	r, ok := gzipReaders.Get().(*gzip.Reader)
	if !ok {
		r = new(gzip.Reader)
	}
	defer gzipReaders.Put(r)
	return readInflated("gzip", r, r.Reset(bytes.NewReader(body)), body, held)
}

// inflateDeflate takes a zlib stream, which is what HTTP and gRPC mean by deflate.
func inflateDeflate(body []byte, held *lease) ([]byte, error) {
	r, err := zlib.NewReader(bytes.NewReader(body))
	return readInflated("deflate, which is a zlib stream", r, err, body, held)
}

func inflateZstd(body []byte, held *lease) (out []byte, err error) {
	r, ok := zstdReaders.Get().(*zstd.Decoder)
	if !ok {
		// With a concurrency of one it starts no goroutine, and needs no Close.
		r, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(record.MaxRequestBytes))
		if err != nil {
			return nil, err
		}
	}
	defer zstdReaders.Put(r)
	return readInflated("zstd", r, r.Reset(bytes.NewReader(body)), body, held)
}

// readInflated reads r, unless opening it failed with err.
func readInflated(name string, r io.Reader, err error, body []byte, held *lease) (out []byte, _ error) {
	const usualRatio = 4
	if err == nil {
		out, err = held.readAll(r, usualRatio*len(body))
	}
	if _, refused := errors.AsType[*refusal](err); err == nil || refused {
		return out, err
	}
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded) {
		return nil, errTooLarge
	}
	return nil, refuse(badData, "the body is not valid %s: %v", name, err)
}

package proxy

func (x *exchange) servePage() error {
	return x.send("text/plain; charset=utf-8", []byte("export HF_ENDPOINT="+x.root()+"\n"))
}

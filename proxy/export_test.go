package proxy

// SendsInBursts opens sendsInBursts to the tests that run the whole product.
func (s *Server) SendsInBursts() bool { return s.sendsInBursts() }

//! Requests that are encoded once, and then posted as copies.

use ibv_hermit::provider::WqeTemplate;
use ibv_hermit::{Destination, SendRequest};

use super::Qp;
use crate::Bus;
use crate::hca::Hca;

impl<B: Bus> Hca<B> {
    pub fn wqe_template(&self, qp: &Qp<B>, request: &SendRequest<'_>) -> Option<WqeTemplate> {
        (request.destination == Destination::Implied)
            .then(|| self.lock(&qp.send).template(request))?
    }
}

impl<B: Bus> Qp<B> {
    /// # Safety
    /// The template is empty or this QP's own.
    #[inline(always)]
    pub(crate) unsafe fn post_template(&self, template: &WqeTemplate) -> bool {
        let Some(mut queue) = self.send.try_lock() else { return false };
        // SAFETY: the caller's promise.
        unsafe { queue.post_template(template) }
    }
}

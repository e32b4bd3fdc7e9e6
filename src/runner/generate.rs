//! Feeds a model its own output: tokens that are drawn from it, or a forecast as it is.

use ndarray::{Array1, Array2, Array3, ArrayView2, ArrayViewMut2, Axis, s};

use super::backend::BackendSession;
use super::{Runner, Stream, block_on};
use crate::model::{InputValues, NO_TOKEN, TokenDraw, limits, step};
use crate::{Error, Generated, Input, Result, Sampling, cpu};

impl Runner {
    /// Continues each prompt by `steps` tokens; see [`Stream::generate`].
    ///
    /// ```
    /// use wgpu_rnn::ndarray::array;
    /// use wgpu_rnn::{Activation, Backend, Input, Model, Runner, Sampling};
    ///
    /// let model = Model::token_builder(50, 8).gru(32).dense(50, Activation::Linear).build(0)?;
    /// let prompts = array![[3, 1, 4], [9, 0, 0]];
    /// let input = Input::tokens(prompts.view()).lengths(&[3, 1]);
    /// let sampling = Sampling::new(7).temperature(0.8).top_k(10);
    /// let text = Runner::new(&model, Backend::Auto)?.generate(input, 20, &sampling)?;
    /// assert_eq!(text.tokens.shape(), [2, 20]);
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn generate(&self, prompts: Input, steps: usize, sampling: &Sampling) -> Result<Generated> {
        self.stream(prompts.size().0)?.generate(prompts, steps, sampling)
    }

    /// Continues each row by `steps` of the model's own outputs; see [`Stream::forecast`].
    pub fn forecast<'a>(&self, history: impl Into<Input<'a>>, steps: usize) -> Result<Array3<f32>> {
        let history = history.into();
        self.stream(history.size().0)?.forecast(history, steps)
    }
}

impl Stream {
    /// Reads the prompts, and then draws `steps` tokens for each row, feeding each one back.
    ///
    /// Prompts may have lengths, a mask and a state, such as an encoder's; each needs at least one
    /// token. The model gives a score for each token of its embedding, at every step or at the last.
    ///
    /// The last token that is drawn has not been fed: give it as the next call's prompt to go on.
    /// A stream counts its draws until it is reset, so that gives the same text as one long call.
    pub fn generate(
        &mut self,
        prompts: Input,
        steps: usize,
        sampling: &Sampling,
    ) -> Result<Generated> {
        block_on(self.generate_async(prompts, steps, sampling))
    }

    /// [`generate`](Self::generate) for a browser.
    pub async fn generate_async(
        &mut self,
        prompts: Input<'_>,
        steps: usize,
        sampling: &Sampling,
    ) -> Result<Generated> {
        let draw = sampling.check(&self.model)?;
        let mut tokens = self.results::<u32>(steps, 1)?;
        tokens.fill(draw.stop.unwrap_or(0));
        let last = self.read_prompts(&prompts).await?.tokens;
        let first_draw = self.draws;
        self.draws = first_draw.wrapping_add(steps as u32);
        match &mut self.session {
            #[cfg(feature = "gpu")]
            BackendSession::Gpu(session) => {
                session.feed_back(last.view(), Some((draw, first_draw)), tokens.view_mut()).await?;
            }
            session => {
                let sampler = cpu::Sampler::new(draw, self.model.outputs(), session.settings())?;
                let tokens = tokens.index_axis_mut(Axis(2), 0);
                self.draw_on_host(last, (sampler, draw, first_draw), tokens)?;
            }
        }
        let tokens = tokens.remove_axis(Axis(2));
        if let Some(((row, step), _)) = tokens.indexed_iter().find(|it| *it.1 == NO_TOKEN) {
            return Err(Error::Invalid(format!(
                "no token can be drawn at row {row}, step {step}: the model's output has a NaN or an \
                 infinity, or gives no token a chance"
            )));
        }
        let length = |row: ndarray::ArrayView1<u32>| {
            row.iter().position(|&token| Some(token) == draw.stop).map_or(steps, |step| step + 1)
        };
        Ok(Generated { lengths: tokens.outer_iter().map(length).collect(), tokens })
    }

    /// Reads the history, and then feeds the model's output back as its next input. The result is
    /// `[batch, steps, features]`, and starts with the output at each row's last valid step. As in
    /// [`generate`](Self::generate), its last step has not been fed.
    pub fn forecast<'a>(
        &mut self,
        history: impl Into<Input<'a>>,
        steps: usize,
    ) -> Result<Array3<f32>> {
        block_on(self.forecast_async(history, steps))
    }

    /// [`forecast`](Self::forecast) for a browser.
    pub async fn forecast_async<'a>(
        &mut self,
        history: impl Into<Input<'a>>,
        steps: usize,
    ) -> Result<Array3<f32>> {
        self.model.check_forecast()?;
        let mut results = self.results::<f32>(steps, self.model.outputs())?;
        let mut last = self.read_prompts(&history.into()).await?.features;
        #[cfg(feature = "gpu")]
        if let BackendSession::Gpu(session) = &mut self.session {
            session.feed_back(last.view(), None, results.view_mut()).await?;
            return Ok(results);
        }
        for mut output in results.axis_iter_mut(Axis(1)) {
            self.run_step(last.view().insert_axis(Axis(1)).into(), output.view_mut())?;
            last.assign(&output);
        }
        Ok(results)
    }

    fn results<T: bytemuck::Zeroable>(&self, steps: usize, width: usize) -> Result<Array3<T>> {
        limits::check("the number of steps", limits::STEPS, steps)?;
        let shape = [self.batch(), steps, width];
        let count = limits::check_values("the output", &shape)?;
        let values = limits::zeroed("the output", count.try_into().unwrap_or(usize::MAX))?;
        Ok(Array3::from_shape_vec(shape, values).expect("it has that many"))
    }

    /// Runs all but each row's last valid step, and gives that step's input.
    async fn read_prompts(&mut self, prompts: &Input<'_>) -> Result<LastSteps> {
        let (model, mut checked) = (self.model.clone(), Default::default());
        let batch = prompts.check(&model, &mut checked)?;
        Error::check_shape("the rows of the input", &[self.batch()], &[batch.rows()])?;
        let ((rows, steps), flags) = (batch.size(), batch.flags(model.main_timeline()));
        let flags_at = |row, step| flags.map_or(step::VALID, |flags| flags[[row, step]]);
        let last = (0..rows).map(|row| {
            (0..steps).rfind(|&step| flags_at(row, step) & step::VALID != 0).ok_or_else(|| {
                Error::Invalid(format!("row {row} is empty, so there is nothing to go on from"))
            })
        });
        let last = last.collect::<Result<Array1<usize>>>()?;

        // Without flags, leaving the last step out is a slice.
        let kept = if flags.is_some() { steps } else { steps.saturating_sub(1) };
        let mut result = LastSteps::default();
        let mut input = match batch.values(0) {
            InputValues::Tokens(all) => {
                result.tokens = Array2::from_shape_fn((rows, 1), |(row, _)| all[[row, last[row]]]);
                Input::tokens(all.slice_move(s![.., ..kept]))
            }
            InputValues::Features(all) => {
                let at = |(row, feature)| all[[row, last[row], feature]];
                result.features = Array2::from_shape_fn((rows, all.dim().2), at);
                Input::features(all.slice_move(s![.., ..kept, ..]))
            }
        };
        let leading = |bit: u8, reach: usize| {
            let is_set = |(row, step)| step < last[row] + reach && flags_at(row, step) & bit != 0;
            flags.map(|flags| Array2::from_shape_fn(flags.dim(), is_set))
        };
        let mask = leading(step::VALID, 0);
        let resets = leading(step::RESET_FORWARD, 1).filter(|it| it.iter().any(|&reset| reset));
        input = mask.iter().map(|it| it.view()).fold(input, Input::mask);
        input = resets.iter().map(|it| it.view()).fold(input, Input::resets);
        self.advance(&prompts.given_state().into_iter().fold(input, Input::state)).await?;
        Ok(result)
    }

    fn draw_on_host(
        &mut self,
        mut last: Array2<u32>,
        (mut sampler, draw, first_draw): (cpu::Sampler, TokenDraw, u32),
        mut tokens: ArrayViewMut2<u32>,
    ) -> Result<()> {
        let mut scores: Array2<f32> =
            limits::zeros("the scores", (self.batch(), self.model.outputs()))?;
        // 1 for a row that goes on, and 0 for one that has stopped.
        let mut lengths = vec![1; self.batch()];
        for (step, mut drawn) in tokens.axis_iter_mut(Axis(1)).enumerate() {
            let mut input = Input::tokens(ArrayView2::from(&last));
            if lengths.contains(&0) {
                input = input.lengths(&lengths);
            }
            self.run_step(input, scores.view_mut())?;
            for (row, scores) in scores.outer_iter().enumerate() {
                if lengths[row] > 0 {
                    let uniform = draw.uniform(row, first_draw.wrapping_add(step as u32));
                    let token = sampler.token(scores.to_slice().expect("it is a row"), uniform);
                    (drawn[row], last[[row, 0]]) = (token, token);
                    lengths[row] = usize::from(Some(token) != draw.stop && token != NO_TOKEN);
                }
            }
            if !lengths.contains(&1) {
                break;
            }
        }
        Ok(())
    }

    /// One step on the host, whether or not the output has a time axis.
    fn run_step(&mut self, input: Input, output: ArrayViewMut2<f32>) -> Result<()> {
        match self.model.output_ports()[0].has_time {
            true => self.run_into(input, output.insert_axis(Axis(1))),
            false => self.run_into(input, output),
        }
    }
}

/// `[batch, 1]` or `[batch, features]`, whichever the model takes.
#[derive(Default)]
struct LastSteps {
    tokens: Array2<u32>,
    features: Array2<f32>,
}

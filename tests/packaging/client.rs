//! A Rust client, whose declarations bindgen generates from the header.

#[allow(dead_code, non_camel_case_types, non_upper_case_globals)]
mod loss {
    include!(concat!(env!("OUT_DIR"), "/loss.rs"));
}

fn main() {
    let (prediction, target) = ([1f32, 4.], [0f32, 1.]);
    let (mut value, mut gradient) = (0f64, [0f32; 2]);
    let mut job = loss::loss_job {
        size: std::mem::size_of::<loss::loss_job>() as u32,
        function: loss::LOSS_SQUARED_ERROR as i32,
        outer: prediction.len(),
        classes: 1,
        value: &mut value,
        ..Default::default()
    };
    job.prediction.data = prediction.as_ptr().cast();
    job.prediction.type_ = loss::LOSS_FLOAT32 as i32;
    job.target.data = target.as_ptr().cast();
    job.gradient.data = gradient.as_mut_ptr().cast();

    let status = unsafe { loss::loss_evaluate(&job, std::ptr::null()) };
    assert_eq!((status, value, gradient), (loss::LOSS_OK, 5., [1., 3.]));
    println!("Rust client: loss {value}");
}
